package ev

import (
	"encoding/binary"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// A fileMonitor feeds watchers when their files may have changed. It is only a hint: where
// inotify fails or sees nothing, they still look once a second. A loop has a single
// instance, since a user may have only 128.
type fileMonitor struct {
	inotify  *IO // nil while nothing is watched
	marks    map[*Watcher][]int
	watchers map[int][]*Watcher // by mark, which inotify calls a watch descriptor
}

const (
	entryChanges = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	fileChanges  = entryChanges | unix.IN_MODIFY | unix.IN_ATTRIB
)

// watch marks the file at path and the nearest directory above it that exists, in place
// of what w had marked before.
func (m *fileMonitor) watch(path string, w *Watcher) {
	if m.inotify == nil {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return
		}
		*m = fileMonitor{new(IO), map[*Watcher][]int{}, map[int][]*Watcher{}}
		m.inotify.init(w.loop, fd, Read, isInternal|isImmediate, m.read)
		m.inotify.Start()
	}
	var marks []int
	mark := func(path string, changes uint32) bool {
		id, err := unix.InotifyAddWatch(m.inotify.Fd(), path, changes|unix.IN_MASK_ADD)
		if err == nil {
			marks = append(marks, id)
			m.watchers[id] = append(m.watchers[id], w)
		}
		return err == nil
	}
	dir := filepath.Dir(filepath.Clean(path))
	for !mark(dir, entryChanges) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	mark(path, fileChanges)
	m.unmark(w)
	m.marks[w] = marks
}

func (m *fileMonitor) unmark(w *Watcher) {
	for _, id := range m.marks[w] {
		i := slices.Index(m.watchers[id], w)
		m.watchers[id] = slices.Delete(m.watchers[id], i, i+1)
		if len(m.watchers[id]) == 0 {
			delete(m.watchers, id)
			_, _ = unix.InotifyRmWatch(m.inotify.Fd(), uint32(id)) // gone already if its file is
		}
	}
	delete(m.marks, w)
}

func (m *fileMonitor) forget(w *Watcher) {
	m.unmark(w)
	if m.inotify != nil && len(m.marks) == 0 {
		_ = m.inotify.Close()
		*m = fileMonitor{}
	}
}

func (m *fileMonitor) read(inotify *IO, _ Events) {
	var buf [4096]byte
	n, _ := unix.Read(inotify.Fd(), buf[:])
	for events := buf[:max(n, 0)]; len(events) > 0; {
		id, nameSize := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[12:])
		for _, w := range m.watchers[int(id)] {
			w.Feed(0)
		}
		events = events[unix.SizeofInotifyEvent+nameSize:]
	}
}
