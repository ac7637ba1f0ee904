//go:build !linux && !darwin && !freebsd

package ev

// On any other system, this import of a package that does not exist stops the build with one
// message that says why, in place of a page of undefined names.
import _ "ev-needs-Linux-macOS-or-FreeBSD/on-Windows-use-WSL"
