//go:build bench

package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/binary"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"
)

//go:embed testdata/job.c
var jobSource string

// timeline is when each step of the job ended, in nanoseconds of the wall clock.
type timeline []int64

// startJob returns once an Open MPI job has a rank on every core.
func (b *bench) startJob() (end func() timeline) {
	ctx := context.Background()
	program, output := filepath.Join(b.work, "job"), filepath.Join(b.work, "job.steps")
	if said, err := exec.CommandContext(ctx, "mpicc", "-O2", "-o", program, b.write("job.c", jobSource)).CombinedOutput(); err != nil {
		log.Panicf("the part mpi needs Open MPI (Debian: openmpi-bin libopenmpi-dev): %v %s", err, said)
	}
	job := exec.CommandContext(ctx, "mpirun", "--allow-run-as-root", "-n", strconv.Itoa(runtime.NumCPU()), "--use-hwthread-cpus",
		"--bind-to", "hwthread", "--mca", "pml", "ob1", "--mca", "btl", "self,vader", program, output)
	job.Stderr = os.Stderr
	said := bufio.NewReader(value(job.StdoutPipe()))
	check(job.Start())
	value(said.ReadString('\n'))
	return func() timeline {
		check(job.Process.Signal(syscall.SIGUSR1))
		check(job.Wait())
		text := value(os.ReadFile(output))
		steps := make(timeline, len(text)/8)
		value(binary.Decode(text, binary.NativeEndian, []int64(steps)))
		return steps
	}
}

// step is the median length of one.
func (t timeline) step() time.Duration {
	lengths := make([]float64, len(t)-1)
	for i := range lengths {
		lengths[i] = float64(t[i+1] - t[i])
	}
	return time.Duration(middle(lengths))
}

// done is how many steps the job had made at a moment, with a part of the one under way.
func (t timeline) done(at time.Time) float64 {
	next, _ := slices.BinarySearch(t, at.UnixNano())
	if next == 0 || next == len(t) {
		log.Panicf("the job was not running at %s", at)
	}
	return float64(next) - float64(t[next]-at.UnixNano())/float64(t[next]-t[next-1])
}
