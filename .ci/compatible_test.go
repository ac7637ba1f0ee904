package ci

import (
	"path/filepath"
	"strings"
	"testing"
)

// firstRelease is the commit of v0.1.0. A clone need not have the tag.
const firstRelease = "90ed1174e92f0ccc7771ec20d178710c05885673"

// The Examples of v0.1.0 check their own output, and its example programs come with their tests.
func TestTheExamplesOfTheFirstReleaseStillWork(t *testing.T) {
	checkout, old := project{T: t, dir: ".."}, project{T: t, dir: t.TempDir()}
	archive := filepath.Join(t.TempDir(), "examples.tar")
	checkout.run("git", "archive", "-o", archive, firstRelease, "examples", "example_*_test.go")
	old.run("tar", "-xf", archive)
	old.run("go", "mod", "init", "old")
	old.run("go", "mod", "edit", "-replace", modulePath+"="+must(filepath.Abs(checkout.dir)))
	old.run("go", "mod", "tidy")
	// The Examples name what they show, which go vet would look for in this module.
	out := old.run("go", "test", "-count=1", "-vet=off", "-v", "./...")
	for _, kind := range []string{"Example", "Test"} {
		if !strings.Contains(out, "--- PASS: "+kind) {
			t.Errorf("no %s has run:\n%s", kind, out)
		}
	}
}
