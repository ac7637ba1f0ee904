// Package ci tests the ways in which people install the module, and its work with other people's
// WebSocket programs.
package ci

import (
	"archive/zip"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"
)

const (
	modulePath = "github.com/ev/ev"
	version    = "v0.1.0"
)

// echo serves one client on the socket that it is given.
const echo = `package main

import (
	"log"
	"os"

	"github.com/ev/ev"
)

func main() {
	loop := ev.Default()
	_, err := loop.Listen("unix", os.Args[1], &ev.Config{
		OnMessage: func(c *ev.Conn, p []byte) { c.Write(p) },
		OnClose:   func(*ev.Conn, error) { loop.Close() },
	})
	if err == nil {
		err = loop.Run(ev.UntilDone)
	}
	if err != nil {
		log.Fatal(err)
	}
}
`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A project is a user's directory, with a module cache of its own and no network.
type project struct {
	*testing.T
	dir string
	env []string
}

func (p project) run(name string, args ...string) string {
	p.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), p.env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (p project) write(name string, content []byte) {
	name = filepath.Join(p.dir, name)
	must(0, os.MkdirAll(filepath.Dir(name), 0o755))
	must(0, os.WriteFile(name, content, 0o644))
}

// newProject takes modules from the proxies, and x/sys from this machine's cache.
func newProject(t *testing.T, source string, proxies ...string) project {
	checkout := project{T: t, dir: ".."}
	checkout.run("go", "mod", "download")
	proxies = append(proxies, "file://"+checkout.run("go", "env", "GOMODCACHE")+"/cache/download")
	p := project{T: t, dir: t.TempDir()}
	p.env = []string{
		"GOPROXY=" + strings.Join(proxies, ","), "GOSUMDB=off", "GOMODCACHE=" + t.TempDir(), "GOBIN=" + p.dir,
		"GOFLAGS=-modcacherw -buildvcs=false", "CGO_ENABLED=0",
	}
	p.write("main.go", []byte(source))
	p.run("go", "mod", "init", "app")
	return p
}

// release returns a git repository with the checkout's files, tagged.
func release(t *testing.T) project {
	repo := project{T: t, dir: t.TempDir()}
	for _, name := range strings.Fields(project{T: t, dir: ".."}.run("git", "ls-files")) {
		repo.write(name, must(os.ReadFile(filepath.Join("..", name))))
	}
	repo.run("git", "init", "-q")
	repo.run("git", "add", "-A")
	repo.run("git", "-c", "user.name=ev", "-c", "user.email=ev@example.com", "commit", "-qm", "Release")
	repo.run("git", "tag", version)
	return repo
}

// publish returns a module proxy that holds the release, and its zip.
func publish(t *testing.T) (url, zipFile string) {
	repo, proxy := release(t), project{T: t, dir: t.TempDir()}
	base := modulePath + "/@v/" + version
	proxy.write(modulePath+"/@v/list", []byte(version+"\n"))
	proxy.write(base+".info", []byte(`{"Version":"`+version+`"}`))
	proxy.write(base+".mod", must(os.ReadFile("../go.mod")))
	f := must(os.Create(filepath.Join(proxy.dir, base+".zip")))
	must(0, modzip.CreateFromDir(f, module.Version{Path: modulePath, Version: version}, repo.dir))
	must(0, f.Close())
	return "file://" + proxy.dir, f.Name()
}

// echoes starts a server, and checks that it sends back what it is sent.
func (p project) echoes(program string, args ...string) {
	p.Helper()
	server := exec.Command(filepath.Join(p.dir, program), append(args, "socket")...)
	server.Dir, server.Stderr = p.dir, os.Stderr
	must(0, server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	addr := &net.UnixAddr{Name: filepath.Join(p.dir, "socket")}
	c, err := net.DialUnix("unix", nil, addr)
	for end := time.Now().Add(30 * time.Second); err != nil; c, err = net.DialUnix("unix", nil, addr) {
		if time.Sleep(time.Millisecond); time.Now().After(end) {
			p.Fatal(err)
		}
	}
	defer c.Close()
	must(0, c.SetDeadline(time.Now().Add(30*time.Second)))
	must(c.Write([]byte("hello")))
	must(0, c.CloseWrite())
	if got := string(must(io.ReadAll(c))); got != "hello" {
		p.Errorf("%s sent back %q", program, got)
	}
}

func (p project) buildsAndEchoes(evcatPackage string) {
	p.Helper()
	p.run("go", "build", "-o", "app", ".")
	p.echoes("app")
	p.run("go", "install", evcatPackage)
	p.echoes("evcat", "-lU", "-echo")
}

func TestFromAClone(t *testing.T) {
	p := newProject(t, echo)
	p.run("go", "mod", "edit", "-replace", modulePath+"="+release(t).dir)
	p.run("go", "mod", "tidy")
	p.buildsAndEchoes(modulePath + "/cmd/evcat")
}

func TestFromAGitURL(t *testing.T) {
	p := newProject(t, echo)
	p.env = append(p.env, "GONOPROXY="+modulePath, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+release(t).dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
	p.run("go", "get", modulePath+"@"+version)
	p.buildsAndEchoes(modulePath + "/cmd/evcat@" + version)
}

func TestFromAModuleZip(t *testing.T) {
	proxy, _ := publish(t)
	p := newProject(t, echo, proxy)
	p.run("go", "get", modulePath+"@"+version)
	p.buildsAndEchoes(modulePath + "/cmd/evcat@" + version)
}

func TestVendored(t *testing.T) {
	proxy, _ := publish(t)
	p := newProject(t, echo, proxy)
	p.run("go", "get", "-tool", modulePath+"/cmd/evcat@"+version)
	p.run("go", "mod", "vendor")
	p.env = append(p.env, "GOPROXY=off", "GOMODCACHE="+t.TempDir())
	p.buildsAndEchoes(modulePath + "/cmd/evcat")
}

func TestCopiedIntoAProject(t *testing.T) {
	p := newProject(t, strings.ReplaceAll(echo, modulePath, "app/ev"))
	for _, name := range append(must(filepath.Glob("../*.go")), must(filepath.Glob("../cmd/evcat/*.go"))...) {
		if !strings.HasSuffix(name, "_test.go") {
			source := strings.ReplaceAll(string(must(os.ReadFile(name))), `"`+modulePath+`"`, `"app/ev"`)
			p.write("ev"+strings.TrimPrefix(name, ".."), []byte(source))
		}
	}
	p.run("go", "get", project{T: t, dir: ".."}.run("go", "list", "-m", "-f", "{{.Path}}@{{.Version}}", "golang.org/x/sys"))
	p.buildsAndEchoes("./ev/cmd/evcat")
}

func TestTheDownloadHoldsOnlyTheProduct(t *testing.T) {
	_, name := publish(t)
	archive := must(zip.OpenReader(name))
	defer archive.Close()
	wanted := regexp.MustCompile(`^(\w+\.(go|md)|go\.(mod|sum)|LICENSE|\.git\w+|\.golangci\.yml|\.github/workflows/test\.yml|` +
		`(cmd|examples)/(\w+/)?\w+\.(go|html)|docs/[\w-]+\.(md|svg)|testdata/fuzz/.*)$`)
	for _, f := range archive.File {
		if name := strings.TrimPrefix(f.Name, modulePath+"@"+version+"/"); !wanted.MatchString(name) {
			t.Errorf("users do not need %s", name)
		}
	}
}
