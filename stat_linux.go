package ev

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

func changeTime(info fs.FileInfo) syscall.Timespec { return info.Sys().(*syscall.Stat_t).Ctim }

// A fileMonitor feeds watchers when their files may have changed. It is only a hint: where
// inotify fails or sees nothing, they still look once a second. A loop has a single
// instance, since a user may have only 128.
type fileMonitor struct {
	inotify  *IO // nil while nothing is watched
	marks    map[*Watcher][]mark
	watchers map[int]map[string][]*Watcher // by the id and the entry of a mark
}

// A mark is a watcher's interest in one file or directory.
type mark struct {
	id    int    // what inotify calls a watch descriptor
	entry string // the only name in a directory that matters, or "" if all that happens does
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
		*m = fileMonitor{new(IO), map[*Watcher][]mark{}, map[int]map[string][]*Watcher{}}
		m.inotify.init(w.loop, fd, Read, isInternal|isImmediate, m.read)
		m.inotify.Start()
	}
	var marks []mark
	add := func(path, entry string, changes uint32) bool {
		id, err := unix.InotifyAddWatch(m.inotify.Fd(), path, changes|unix.IN_MASK_ADD)
		if err == nil {
			marks = append(marks, mark{id, entry})
		}
		return err == nil
	}
	for below := filepath.Clean(path); below != filepath.Dir(below); below = filepath.Dir(below) {
		if add(filepath.Dir(below), filepath.Base(below), entryChanges) {
			break
		}
	}
	add(path, "", fileChanges)
	if old, known := m.marks[w]; known && slices.Equal(marks, old) {
		return
	}
	for _, k := range marks {
		if m.watchers[k.id] == nil {
			m.watchers[k.id] = map[string][]*Watcher{}
		}
		m.watchers[k.id][k.entry] = append(m.watchers[k.id][k.entry], w)
	}
	m.unmark(w)
	m.marks[w] = marks
}

func (m *fileMonitor) unmark(w *Watcher) {
	for _, k := range m.marks[w] {
		entries := m.watchers[k.id]
		i := slices.Index(entries[k.entry], w)
		entries[k.entry] = slices.Delete(entries[k.entry], i, i+1)
		if len(entries[k.entry]) == 0 {
			delete(entries, k.entry)
		}
		if len(entries) == 0 {
			delete(m.watchers, k.id)
			_, _ = unix.InotifyRmWatch(m.inotify.Fd(), uint32(k.id)) // gone already if its file is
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
		name := events[unix.SizeofInotifyEvent:][:nameSize]
		feedConcerned(m.watchers[int(id)], string(bytes.TrimRight(name, "\x00")))
		events = events[unix.SizeofInotifyEvent+nameSize:]
	}
}

// feedConcerned feeds the watchers that an event matters to. One without a name is about the
// marked file or directory itself, and so matters to all.
func feedConcerned(entries map[string][]*Watcher, name string) {
	concerned := []string{"", name}
	if name == "" {
		concerned = slices.Collect(maps.Keys(entries))
	}
	for _, entry := range concerned {
		for _, w := range entries[entry] {
			w.Feed(0)
		}
	}
}
