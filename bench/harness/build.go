//go:build linux

package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const module = "github.com/ev/ev"

// packages are the programs in Go.
var packages = map[string]string{
	"serve": "bench/serve", "peer": "bench/peer", "floor": "bench/floor", "client": "bench/client",
	"load": "bench/load", "micro": "bench/micro", "faults": "bench/faults",
	"evcat": "cmd/evcat", "kv": "examples/kv",
}

// Bin returns the directory that programs are built into, and stay in.
func Bin() string { return Must(filepath.Abs("bin")) }

// Build makes one of the benchmark's programs, or checks that any other is installed.
// It must run in the module's directory.
func Build(name string) error {
	Check(os.MkdirAll(Bin(), 0o755))
	var cmd *exec.Cmd
	switch out := filepath.Join(Bin(), name); {
	case packages[name] != "":
		cmd = exec.Command("go", "build", "-buildvcs=false", "-o", out, module+"/"+packages[name])
	case strings.HasSuffix(name, "_libev"):
		cmd = exec.Command("cc", "-O2", "-o", out, "c/"+name+".c", "-lev")
	default:
		_, err := exec.LookPath(name)
		return err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build %s: %w: %s", name, err, output)
	}
	return nil
}
