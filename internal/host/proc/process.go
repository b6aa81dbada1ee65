package proc

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type stat struct {
	parent  int
	started string
	stopped bool
}

// readStat fails for a process that is gone or a zombie.
func readStat(pid int) (stat, bool) {
	const stateField, parentField, startField = 0, 1, 19 // counted from after the name
	data, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if err != nil || len(fields) <= startField || fields[stateField] == "Z" {
		return stat{}, false
	}
	parent, _ := strconv.Atoi(fields[parentField])
	return stat{parent, fields[startField], fields[stateField] == "T"}, true
}

// ID names a process for good: no other has the same id and start time in one boot.
type ID struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
	Boot    string `json:"boot"`
}

// Self is the ID of this process.
func Self() ID {
	stat, _ := readStat(os.Getpid())
	return ID{os.Getpid(), stat.started, BootID()}
}

// Alive reports whether the process still runs.
func (id ID) Alive() bool {
	stat, ok := readStat(id.PID)
	return ok && stat.started == id.Started && id.ThisBoot()
}

// IsAncestor reports whether this process descends from that one.
func (id ID) IsAncestor() bool { return id.IsAncestorOf(os.Getpid()) }

// IsAncestorOf reports whether some process descends from this one.
func (id ID) IsAncestorOf(descendant int) bool {
	return id.PID > 0 && hasAncestor(descendant, func(pid int) bool { return pid == id.PID }) && id.Alive()
}

// DescendsFrom reports whether this process was started, at any depth, by the program with this name.
func DescendsFrom(name string) bool {
	return hasAncestor(os.Getpid(), func(pid int) bool { return IsProgram(pid, name) })
}

func hasAncestor(descendant int, wanted func(pid int) bool) bool {
	own, _ := readStat(descendant)
	for pid := own.parent; pid > 0; {
		if wanted(pid) {
			return true
		}
		stat, _ := readStat(pid)
		pid = stat.parent
	}
	return false
}

// IsProgram reports whether a process runs the program or script with this name, or our subcommand of that name.
func IsProgram(pid int, name string) bool {
	commandLine, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	args := strings.Split(string(commandLine), "\x00")
	first := filepath.Base(args[0])
	script := slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }) + 1
	interprets := strings.Contains(first, "python") || slices.Contains([]string{"sh", "bash", "dash", "hpc-agent"}, first)
	return first == name || interprets && filepath.Base(args[script]) == name
}

// Neighbour is a running process.
type Neighbour struct {
	PID     int
	Program string
	Args    []string
}

// Neighbours returns each process of root's that runs this program under our host name.
func Neighbours(name string) (found []Neighbour) {
	ours, _ := os.Readlink("/proc/self/ns/uts")
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// Reading every command line would block on a process that is stuck in the kernel.
		dir := "/proc/" + entry.Name()
		if command, _ := os.ReadFile(dir + "/comm"); string(command) != name+"\n" {
			continue
		}
		// Any job could run a program of that name, even a set-user-id one. Its real user is then the job's.
		status, _ := os.ReadFile(dir + "/status")
		theirs, _ := os.Readlink(dir + "/ns/uts")
		program, err := os.Readlink(dir + "/exe")
		if err == nil && theirs == ours && bytes.Contains(status, []byte("\nUid:\t0\t")) {
			commandLine, _ := os.ReadFile(dir + "/cmdline")
			found = append(found, Neighbour{pid, program, strings.Split(string(commandLine), "\x00")[1:]})
		}
	}
	return found
}

// Stopped reports whether a process is held by SIGSTOP or the like.
func Stopped(pid int) bool {
	stat, _ := readStat(pid)
	return stat.stopped
}

// ThisBoot reports whether the process was started since the machine was.
func (id ID) ThisBoot() bool { return id.Boot == BootID() }

// Running reports whether any process has this id.
func Running(pid int) bool {
	_, ok := readStat(pid)
	return ok
}

// BootID changes with every boot of the machine.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
