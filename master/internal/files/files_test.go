package files

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/renameio/v2"
)

func TestSweepDeletesOnlyWhatWasBeingWritten(t *testing.T) {
	d := &Disk{Dirs: map[string]string{Snapshots: t.TempDir(), Layers: t.TempDir()}, Log: slog.Default()}
	remains := map[string]bool{}
	for _, name := range []string{"snapshots/notes/20260101120000.tar.zst", "snapshots/notes/.stfolder1", "layers/0123456789"} {
		path := d.Path(name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		staged, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
		if err != nil {
			t.Fatal(err)
		}
		staged.Close()
		remains[path], remains[staged.Name()] = true, false
	}

	d.Sweep()
	for path, want := range remains {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s should remain: %t; got the error %v", path, want, err)
		}
	}
}
