package atomicfile

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// backUp leaves the old file in place, so that its name never leads nowhere. Pending is about to replace it.
func (t Target) backUp(pending string) error {
	old, err := t.Dir.Lstat(t.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	backup := Target{Dir: t.Dir, Name: cmp.Or(t.BackupName, t.Name+".bak"), Durable: t.Durable}
	if older, err := t.Dir.Lstat(backup.Name); err == nil && (older.IsDir() || old.IsDir()) {
		// A folder cannot be renamed over, nor over a file.
		if err := backup.vacate(older.IsDir()); err != nil {
			return err
		}
	}
	attributes := t.noWiderThan(pending, old)
	// A hard link shares its mode with every other name of the file.
	if !old.IsDir() && attributes == AttributesOf(old) {
		if err := backup.Node(func(link string) error { return t.Dir.Link(t.Name, link) }); err == nil {
			return nil
		}
	}
	if !old.Mode().IsRegular() {
		return t.Dir.Rename(t.Name, backup.Name)
	}
	// A mount point takes no hard link, nor does every file system.
	return backup.copyOf(t.Name, old, attributes)
}

// noWiderThan returns old's attributes, without the access of anyone who cannot read the file that name leads to.
func (t Target) noWiderThan(name string, old fs.FileInfo) Attributes {
	const groupReads, othersRead = 0o040, 0o004
	kept := AttributesOf(old)
	info, err := t.Dir.Lstat(name)
	if err == nil && info.Mode().Type() == fs.ModeSymlink {
		info, err = os.Stat(filepath.Join(t.Dir.Name(), name))
	}
	if err != nil || !info.Mode().IsRegular() || !old.Mode().IsRegular() {
		return kept
	}
	next := AttributesOf(info)
	if next.Mode&groupReads != 0 && next.Mode&othersRead != 0 {
		return kept
	}
	if next.Mode&othersRead == 0 {
		kept.Mode &^= 0o007
	}
	otherGroup := kept.GID != next.GID && kept.GID != 0 // root's own group opens it to no user
	if kept.Mode&0o070 != 0 && (next.Mode&groupReads == 0 || otherGroup) {
		kept.Mode, kept.GID = kept.Mode&^0o070, Creator
	}
	if kept.UID != next.UID && kept.UID != os.Geteuid() {
		kept.UID = Creator
	}
	if kept != AttributesOf(old) {
		kept.Mode &= 0o777 // a copy that changes hands must not be set-user-id
	}
	return kept
}

// copyOf makes the target a copy of the file that was seen at name.
func (t Target) copyOf(name string, seen fs.FileInfo, attributes Attributes) error {
	content, err := t.Dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer content.Close()
	opened, err := content.Stat()
	if err != nil {
		return err
	} else if !os.SameFile(seen, opened) {
		return errors.New("it was replaced while it was being copied")
	}
	attributes.ModTime = seen.ModTime()
	return t.File(content, attributes)
}

// vacate frees a backup's name. A folder may be the only copy of what a link replaced, so it moves
// on to the first free name of Name2, Name3 and so on.
func (t Target) vacate(isFolder bool) error {
	if !isFolder {
		return t.Dir.Remove(t.Name)
	}
	for n := 2; ; n++ {
		name := t.Name + strconv.Itoa(n)
		if _, err := t.Dir.Lstat(name); err != nil {
			return t.Dir.Rename(t.Name, name)
		}
	}
}
