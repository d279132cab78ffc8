package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/contrib/lab"
)

func (f *fleet) feed(t *testing.T, input string, args ...string) lab.Result {
	cmd := f.Command(args...)
	cmd.Stdin = strings.NewReader(input)
	return lab.Run(t, cmd)
}

func TestSecretsReachOnlyTheirInstance(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		const mark = "hunter2hunter2hunter2"
		const awkward = mark + " $HOME `id` \"a\" 'b' \\ #c\n=d"
		f := containerFleet(t, engine)
		var capture []byte
		var capturing sync.Mutex
		admin := f.admin(t)
		_, err := admin.Subscribe("mcp.>", func(m *nats.Msg) {
			capturing.Lock()
			defer capturing.Unlock()
			capture = append(capture, m.Subject+string(m.Data)...)
		})
		lab.Check(t, errors.Join(err, admin.Flush()))

		definition := service("notes", container("web", f.lab.Push("app:v1", "one")), `user = "999"`, `secrets = ["KEY=key", "/run/secrets/key=key"]`, publicRoute("notes.example.com"))
		f.Deploy(definition).Fails(1, "mcp secret set key")
		f.feed(t, awkward, "secret", "set", "key").OK()
		f.Deploy(definition).OK()
		f.public.Await(notesURL+"/env/KEY", awkward)
		f.public.Await(notesURL+"/file?path=/run/secrets/key", awkward)
		f.Run("secret", "remove", "key").Fails(1, "notes")

		f.feed(t, mark+"\r\n", "secret", "set", "key").OK()
		f.public.Await(notesURL+"/env/KEY", mark)
		f.public.Await(notesURL+"/file?path=/run/secrets/key", mark)

		f.public.Await(notesURL+"/say?text=said+"+mark, fmt.Sprint(len("said \n"+mark)))
		lab.Await(t, func() error { return lab.Has(f.Must("logs", "notes"), "said [secret]") })

		f.lab.RequireLogin("deploy", mark)
		private := service("private", container("web", f.lab.Push("private:v1", "two")))
		f.Deploy(private).Fails(1, "private:v1")
		f.feed(t, mark+"\n", "registry", "login", lab.RegistryAddr, "-u", "deploy").OK()
		f.Deploy(private).OK()

		seen := f.Must("show", "notes") + f.Must("status", "notes") + f.Must("history", "notes", "--json") + f.Must("secret", "list", "--json") + f.Master.Log() + f.worker.Log()
		f.Master.Stop()
		lab.Check(t, filepath.WalkDir(f.Master.Dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				var data []byte
				data, err = os.ReadFile(path)
				seen += string(data)
			}
			return err
		}))
		capturing.Lock()
		seen += string(capture)
		capturing.Unlock()
		lab.Contains(t, seen, "secret.get", "KEY=key")
		for shift := range 3 { // JSON has bytes in base64, at any alignment
			lab.Lacks(t, seen, mark, base64.StdEncoding.EncodeToString([]byte(mark[shift:shift+18])))
		}

		f.worker.Machine.PowerCut()
		f.worker.Machine.Boot()
		f.engine.Start()
		f.worker.Start()
		f.public.Await(notesURL+"/env/KEY", mark)
		f.public.Await(notesURL+"/file?path=/run/secrets/key", mark)
	})
}
