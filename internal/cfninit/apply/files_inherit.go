package apply

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// harmlessBits let nobody but the owner change a file, and nobody run it as its owner or group.
const harmlessBits = 0o755

// mayBePlanted reports whether old is a link, or a file that another account could have put at path to gain by it.
func mayBePlanted(path string, old fs.FileInfo) bool {
	if !old.Mode().IsRegular() {
		return true
	}
	has := atomicfile.AttributesOf(old)
	grantsNothing := isSolelyOf(atomicfile.Creator, old) && has.GID == os.Getegid() && has.Mode&^harmlessBits == 0
	return !grantsNothing && !sharedstore.InTrustedFolder(path)
}

// isSolelyOf reports whether a file has this owner, and no other name.
func isSolelyOf(uid int, info fs.FileInfo) bool {
	if uid == atomicfile.Creator {
		uid = os.Geteuid()
	}
	stat, _ := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid) == uid && stat.Nlink == 1
}

// Inheriting spells out the attributes that a file gets if it is given none, and replaces original. Nil is no file.
func Inheriting(file plan.File, original *atomicfile.Attributes) plan.File {
	fresh := atomicfile.Attributes{UID: os.Geteuid(), GID: os.Getegid(), Mode: NewFileMode()}
	if folder, err := os.Stat(filepath.Dir(file.Path)); err == nil && folder.Mode()&fs.ModeSetgid != 0 {
		fresh.GID = atomicfile.AttributesOf(folder).GID
	}
	switch {
	case original == nil && copiesPrivateFile(file):
		fresh.Mode = privateMode
	case original == nil:
	case sharedstore.InTrustedFolder(file.Path):
		fresh = *original
	default:
		fresh.Mode = original.Mode & harmlessBits
	}
	file.Mode, file.Owner, file.Group = &fresh.Mode, strconv.Itoa(fresh.UID), strconv.Itoa(fresh.GID)
	return file
}

// inherit takes the mode, and any owner that was not given, from the file that readers find at path now.
// Of one that may be planted, it takes only the harmless part of the mode.
func inherit(wanted *atomicfile.Attributes, path string, planted bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	old := atomicfile.AttributesOf(info)
	if planted {
		wanted.Mode = old.Mode & harmlessBits
		return
	}
	wanted.Mode = old.Mode
	if os.Geteuid() != 0 {
		return // no one else can give a file away
	}
	if wanted.UID == atomicfile.Creator {
		wanted.UID = old.UID
	}
	if wanted.GID == atomicfile.Creator {
		wanted.GID = old.GID
	}
}
