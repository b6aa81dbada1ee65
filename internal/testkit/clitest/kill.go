package clitest

import (
	"errors"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// syscallEntry is the kernel's ptrace_syscall_info.
type syscallEntry struct {
	op     uint8
	_      [23]byte
	number uint64
	args   [6]uint64
}

func (e syscallEntry) changesFiles() bool {
	changing := []uint64{
		unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT, unix.SYS_UNLINKAT, unix.SYS_SYMLINKAT, unix.SYS_MKDIRAT,
		unix.SYS_FCHMOD, unix.SYS_FDATASYNC, unix.SYS_SYNCFS,
	}
	appends := e.number == unix.SYS_OPENAT && e.args[2]&unix.O_APPEND != 0
	return e.op == unix.PTRACE_SYSCALL_INFO_ENTRY && (appends || slices.Contains(changing, e.number))
}

// KillAtWrite runs a Command, and kills it just before its nth change to a file. It reports whether it came so far.
// The test is skipped where a process may not trace its child.
func (n *Node) KillAtWrite(nth int, args ...string) (killed bool) {
	n.T.Helper()
	runtime.LockOSThread() // a tracer is one thread
	defer runtime.UnlockOSThread()
	cmd := n.Command(args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	if err := cmd.Start(); err != nil {
		n.T.Skipf("needs ptrace: %v", err)
	}
	defer func() { _ = cmd.Wait() }()
	leader := cmd.Process.Pid
	for first := true; ; first = false {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-leader, &status, unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		require.NoError(n.T, err)
		signal := status.StopSignal()
		switch {
		case !status.Stopped() && thread == leader:
			return killed
		case !status.Stopped():
			continue
		case first:
			require.NoError(n.T, unix.PtraceSetOptions(thread, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL))
		case signal == unix.SIGTRAP|0x80 && entryOf(thread).changesFiles():
			if nth--; nth == 0 {
				killed = unix.Kill(leader, unix.SIGKILL) == nil
			}
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // it may have died
	}
}

func entryOf(thread int) (entry syscallEntry) {
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(entry), uintptr(unsafe.Pointer(&entry)), 0, 0)
	return entry
}
