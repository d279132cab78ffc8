// Command demo starts mcp dev, deploys the hello example and fetches it through
// the edge. Its argument is the directory that holds mcp and hello.
package main

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/term"
)

// cluster is what mcp dev --json prints.
type cluster struct {
	Profile   string `json:"profile"`
	CA        string `json:"ca"`
	Runtime   string `json:"runtime"`
	NoEngine  string `json:"no_engine"`
	HTTPSPort int    `json:"https_port"`
}

const definition = `name = "hello"
comment = "the demo"

[[components]]
name = "web"
%s

[[components.routes]]
hostname = "hello.localhost"
public = true
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	bin, err := filepath.Abs(os.Args[len(os.Args)-1])
	if err == nil {
		err = run(ctx, bin)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin string) (err error) {
	fmt.Println("$ mcp dev")
	c, stopDev, err := startDev(bin)
	if err != nil {
		return err
	}
	removeImage := func() error { return nil }
	defer func() { err = errors.Join(err, stopDev(), removeImage()) }()

	hello := filepath.Join(bin, "hello")
	runs := fmt.Sprintf("exec = [%q]\nenv = [\"HOST=127.0.0.1\"]", hello)
	if c.Runtime == "process" {
		fmt.Printf("  the app runs as a plain process: %s\n", c.NoEngine)
	} else {
		image := fmt.Sprintf("localhost/mcp-hello:demo%d", os.Getpid())
		if err := makeImage(c.Runtime, hello, image); err != nil {
			return err
		}
		removeImage = exec.Command(c.Runtime, "rmi", image).Run
		runs = fmt.Sprintf("image = %q\ncmd = [\"/hello\"]", image)
		fmt.Printf("  the app runs in a container on %s\n", c.Runtime)
	}

	file, text := filepath.Join(filepath.Dir(c.Profile), "services", "hello.toml"), fmt.Sprintf(definition, runs)
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		return err
	}
	fmt.Printf("\n$ cat %s\n%s\n$ mcp deploy hello\n", file, text)
	deploy := exec.CommandContext(ctx, filepath.Join(bin, "mcp"), "--config", c.Profile, "deploy", "hello")
	deploy.Stdout, deploy.Stderr = os.Stdout, os.Stderr
	if err := deploy.Run(); err != nil {
		return fmt.Errorf("mcp deploy: %w", err)
	}

	url := fmt.Sprintf("https://hello.localhost:%d/", c.HTTPSPort)
	fmt.Printf("\nGET %s, trusting only the cluster's CA:\n  ", url)
	if err := fetch(c, url); err != nil {
		return err
	}
	fmt.Printf("\nWhile the demo runs, try this in another terminal:\n  export PATH=%s:$PATH MCP_CONFIG=%s\n  mcp ps\n  curl --cacert %s %s\n"+
		"  mcp context && nats --context mcp sub 'mcp.>'\n\n", bin, c.Profile, c.CA, url)
	if term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
		fmt.Println("Ctrl-C stops it and cleans up.")
		<-ctx.Done()
	} else {
		fmt.Println("This is not a terminal, so the demo ends here and cleans up.")
	}
	return nil
}

func startDev(bin string) (c cluster, stop func() error, err error) {
	dev := exec.Command(filepath.Join(bin, "mcp"), "dev", "--json")
	dev.Stderr, dev.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setpgid: true} // it must get one interrupt, not the terminal's too
	out, err := dev.StdoutPipe()
	if err == nil {
		err = dev.Start()
	}
	if err != nil {
		return c, nil, err
	}
	stop = func() error { return errors.Join(dev.Process.Signal(os.Interrupt), dev.Wait()) }
	if err := json.NewDecoder(out).Decode(&c); err != nil {
		return c, nil, errors.Join(errors.New("mcp dev did not start"), stop())
	}
	return c, stop, nil
}

// makeImage imports an image that holds one static program.
func makeImage(engine, program, image string) error {
	data, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err = w.WriteHeader(&tar.Header{Name: "hello", Mode: 0o755, Size: int64(len(data))}); err == nil {
		_, err = w.Write(data)
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	cmd := exec.Command(engine, "import", "-", image)
	cmd.Stdin = &archive
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s import: %w: %s", engine, err, out)
	}
	return nil
}

func fetch(c cluster, url string) error {
	root, err := os.ReadFile(c.CA)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots},
		// Not every resolver knows that names under localhost are loopback.
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, fmt.Sprintf("127.0.0.1:%d", c.HTTPSPort))
		},
	}}
	defer client.CloseIdleConnections()
	res, err := client.Get(url)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if _, err := io.Copy(os.Stdout, res.Body); err != nil || res.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("the edge answered %s", res.Status)
}
