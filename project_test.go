package ev_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These tests keep the package's shape, and its documents true.

const modulePath = "github.com/ev/ev"

// layers lists the files of each layer, from the bottom up, by the start of their names.
var layers = [][]string{
	strings.Fields("doc ev owner watcher pending io timer wheel hook post async signal periodic child stat backend kernel transfer ring"),
	strings.Fields("config streams conn buffer budget counters protocol relay tls frame rate log group dial socket server packet"),
	strings.Fields("http rpc websocket"),
}

// hiddenFromStreams is what the streams layer may not use of the loop.
var hiddenFromStreams = strings.Fields("anfd anfds fdchanges fdChange fdEvent pendings occupied invokePending backend ring")

// protocolHelpers are the only private names of the lower layers that a protocol may use. None
// of them reads or moves a connection's states, so a user's protocol can do all that these do.
var protocolHelpers = slices.Concat(
	// Pooled buffers, and their place in the budget.
	strings.Fields("chunk newChunk buf append bytes room resize drop free smallestChunk largestChunk"),
	strings.Fields("scratch writeScratch freeAfterFrame charge spoil"),
	// The defaults that the documentation of Config gives.
	strings.Fields("maxMessage maxBuffered linger largestMessage"),
	// Errors, and the loop's log.
	strings.Fields("closedBy errUndecodable checkOwner warn shield soon whenDone"),
)

// mayUse reports whether a file of one layer may use a name that is declared in another.
func mayUse(user, owner int, name string) bool {
	switch {
	case owner >= user:
		return owner == user
	case user == 1:
		return !slices.Contains(hiddenFromStreams, name)
	default:
		return token.IsExported(name) || slices.Contains(protocolHelpers, name)
	}
}

func layerOf(file string) int {
	name, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(file), ".go"), "_")
	return slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, name) })
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip(err)
	}
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	check(t, err)
	return strings.Fields(string(out))
}

// compiledImporter imports the given packages as the compiler does.
func compiledImporter(t *testing.T, fset *token.FileSet, packages ...string) types.Importer {
	exports := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}"}, packages...)...) {
		name, file, _ := strings.Cut(line, "=")
		exports[name] = file
	}
	return importer.ForCompiler(fset, "gc", func(name string) (io.ReadCloser, error) { return os.Open(exports[name]) })
}

func checkedPackage(t *testing.T) (*token.FileSet, *types.Package, *types.Info) {
	fset, info := token.NewFileSet(), &types.Info{Uses: map[*ast.Ident]types.Object{}}
	var files []*ast.File
	for _, name := range goList(t, "-f", `{{join .GoFiles " "}}`) {
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer", name)
		}
		file, err := parser.ParseFile(fset, name, nil, 0)
		check(t, err)
		files = append(files, file)
	}
	pkg, err := (&types.Config{Importer: compiledImporter(t, fset, ".")}).Check(modulePath, fset, files, info)
	check(t, err)
	return fset, pkg, info
}

func TestALayerUsesOnlyWhatIsBelowIt(t *testing.T) {
	fset, pkg, info := checkedPackage(t)
	for use, object := range info.Uses {
		at := fset.Position(use.Pos())
		user, name := max(layerOf(at.Filename), 0), object.Name()
		if imported, ok := object.(*types.PkgName); ok && user == 2 && imported.Name() == "unix" {
			t.Errorf("%v: a protocol may not make system calls", at)
		}
		if object.Pkg() == pkg && !mayUse(user, max(layerOf(fset.Position(object.Pos()).Filename), 0), name) {
			t.Errorf("%v: this layer may not use %s", at, name)
		}
	}
}

func TestDependencies(t *testing.T) {
	if got := goList(t, "-m", "-f", "{{.Path}}", "all"); !slices.Equal(got, []string{modulePath, "golang.org/x/sys"}) {
		t.Errorf("the modules are %v", got)
	}
	for _, linked := range goList(t, "-deps") {
		if linked == "net/http" || linked == "net/rpc" {
			t.Errorf("%s would add megabytes to every program", linked)
		}
	}
}

func TestAProgramWithOnlyWatchersLinksNoProtocol(t *testing.T) {
	goList(t) // skips where there is no go command
	program := filepath.Join(t.TempDir(), "stdin")
	check(t, exec.Command("go", "build", "-o", program, "./examples/stdin").Run())
	symbols, err := exec.Command("go", "tool", "nm", program).Output()
	check(t, err)
	for _, unwanted := range []string{"crypto/tls.(*Conn).Handshake", "encoding/json.(*Encoder)", "ev.(*Conn).takeTurn"} {
		if strings.Contains(string(symbols), unwanted) {
			t.Errorf("%s is linked", unwanted)
		}
	}
}

func TestTheAPIStaysSmall(t *testing.T) {
	fset, pkg, _ := checkedPackage(t)
	var counts [3]int
	count := func(o types.Object) {
		if o.Exported() {
			counts[layerOf(fset.Position(o.Pos()).Filename)]++
		}
	}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		count(object)
		if _, isType := object.(*types.TypeName); !isType || !object.Exported() {
			continue
		}
		for method := range object.Type().(*types.Named).Methods() {
			count(method)
		}
		if s, ok := object.Type().Underlying().(*types.Struct); ok {
			for field := range s.Fields() {
				if !field.Embedded() {
					count(field)
				}
			}
		}
	}
	total := counts[0] + counts[1] + counts[2]
	t.Logf("%d exported names: %v by layer", total, counts)
	if counts[0] >= 73 || total > 220 { // libev has 73
		t.Error("too many")
	}
}

func documents(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			text, err := os.ReadFile(name)
			check(t, err)
			texts[name] = string(text)
		}
	}
	return texts
}

// A block of Go in a document is a whole program, or statements that may use loop and cfg.
func TestCodeInDocumentsCompiles(t *testing.T) {
	packages := append(strings.Fields("context crypto/tls encoding/binary encoding/json errors fmt io log log/slog net net/netip os strconv strings syscall time"), modulePath)
	var preamble strings.Builder
	for _, p := range packages {
		fmt.Fprintf(&preamble, "import %q;", p)
	}
	fset, blocks := token.NewFileSet(), 0
	imports := compiledImporter(t, fset, append(packages, "golang.org/x/sys/unix")...)
	for name, text := range documents(t) {
		for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			code, whole := match[1], strings.Contains(match[1], "package main\n")
			if blocks++; !whole {
				code = "package doc;" + preamble.String() + "var loop *ev.Loop; var cfg *ev.Config; func _() {" + code + "}"
			}
			file, err := parser.ParseFile(fset, name, code, 0)
			check(t, err)
			conf := types.Config{Importer: imports, Error: func(err error) {
				if whole || !strings.Contains(err.Error(), "not used") {
					t.Errorf("%v, in\n%s", err, match[1])
				}
			}}
			_, _ = conf.Check("doc", fset, []*ast.File{file}, nil)
		}
	}
	if blocks == 0 {
		t.Error("no code was found")
	}
}

func TestLinksInDocumentsLeadSomewhere(t *testing.T) {
	for name, text := range documents(t) {
		for _, link := range regexp.MustCompile(`\]\(([^)#: ]+)[)#]`).FindAllStringSubmatch(text, -1) {
			target := path.Join(path.Dir(name), link[1])
			if strings.HasPrefix(target, "bench") { // a module of its own, absent from a download
				continue
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
