//go:build bench

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"math"
	"net"
	"net/http/httptest"
	"os/exec"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

// roundTime is no multiple of the kernel's tick, nor of a cgroup's period.
const roundTime = 103 * time.Millisecond

// round is a span with a poll in it. The span of the same length that follows has none.
type round struct {
	start time.Time
	span  time.Duration
}

// series is the rounds of one way to poll, and the poller's own CPU time in all.
type series struct {
	name   string
	rounds []round
	// polls is fewer than the rounds if a tick was missed.
	polls int
	cpu   time.Duration
}

// mpi measures what a tightly coupled job loses to one poll.
func (b *bench) mpi(rounds int) {
	closing := *b
	closing.serveTLS(closingServer(b.cloud))
	end := b.startJob()
	time.Sleep(time.Second)
	all := []series{
		{name: "Nothing: the method's own noise", rounds: awaitRounds(schedule.Schedule{Interval: roundTime}, rounds/3), polls: rounds / 3},
		closing.polls("`run`, a shared file", "JobFile", true, rounds),
		closing.polls("`run`, the API over TLS", "JobAPI", false, rounds*2/3),
	}
	if b.peer != "" {
		all = append(all, closing.pythonPolls(max(rounds/25, 2)))
	}
	time.Sleep(roundTime)
	steps := end()

	step := steps.step()
	fmt.Printf("\n| Beside an MPI job with steps of %d µs | Polls | Job's loss, ms | ± (95%%) | Poller's CPU ms | Python's least ÷ our most |\n", step.Microseconds())
	fmt.Println("|---|--:|--:|--:|--:|--:|")
	python, pythonMargin := all[len(all)-1].loss(steps, step)
	for _, s := range all {
		mean, margin := s.loss(steps, step)
		fmt.Printf("| %s | %d | %.3f | %.3f | %.2f |", s.name, s.polls, mean, margin, s.cpu.Seconds()*1e3/float64(s.polls))
		if b.peer != "" && s.cpu > 0 && mean != python {
			fmt.Printf(" %.0f× |", (python-pythonMargin)/(mean+margin))
		}
		fmt.Println()
	}
}

// closingServer makes every poll do a full handshake. Its own work falls on the job's cores and counts
// against the poller, so its key is of the kind that is cheap to sign with and dearer to verify.
func closingServer(cloud *fakecloud.Cloud) *httptest.Server {
	key := value(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "bench"
	certificate := value(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	server := httptest.NewUnstartedServer(cloud)
	server.TLS = &tls.Config{SessionTicketsDisabled: true, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	server.Config.SetKeepAlivesEnabled(false)
	return server
}

// awaitRounds sleeps through so many ticks.
func awaitRounds(ticks schedule.Schedule, count int) []round {
	now := time.Now()
	first := now.Add(ticks.Next(now) - time.Millisecond)
	rounds := make([]round, count)
	for i := range rounds {
		rounds[i] = round{first.Add(time.Duration(i) * roundTime), roundTime / 2}
	}
	time.Sleep(time.Until(first.Add(time.Duration(count)*roundTime - roundTime/4)))
	return rounds
}

func (b *bench) polls(name, resource string, fromFile bool, count int) series {
	loop := b.service(loopSpec{name: name, resource: resource, fromFile: fromFile, settings: "interval: " + roundTime.String()})
	defer loop.stop()
	ticks := schedule.Schedule{Interval: roundTime, Spread: !fromFile, Node: fakecloud.InstanceID}
	time.Sleep(settleTime)
	awaitRounds(ticks, 1)
	cpu, polls := cpuClock(loop.pid), loop.polls()
	rounds := awaitRounds(ticks, count)
	return series{name, rounds, min(loop.polls()-polls, count), cpuClock(loop.pid) - cpu}
}

// pythonPolls are those of ParallelCluster's runner loop.
func (b *bench) pythonPolls(count int) series {
	s := series{name: "Python's `cfn-hup --no-daemon`", polls: count}
	b.cloud.Put("JobPython", usualMetadata())
	dir := b.hookDir("JobPython", "JobPython")
	for i := range count + 1 {
		poll := exec.CommandContext(context.Background(), b.peer+"/cfn-hup", "--no-daemon", "--verbose", "-c", dir)
		poll.Env = b.env
		start := time.Now()
		check(poll.Run())
		span := time.Since(start)
		time.Sleep(span)
		if i > 0 { // the first fills the page cache
			s.rounds, s.cpu = append(s.rounds, round{start, span}), s.cpu+poll.ProcessState.UserTime()+poll.ProcessState.SystemTime()
		}
	}
	if polls := b.cloud.Described("JobPython"); polls != count+1 {
		log.Panicf("Python made %d polls of %d", polls, count+1)
	}
	return s
}

// loss is the mean of the steps that a poll costs, in milliseconds, and the margin of its 95% interval. No round is left out.
func (s series) loss(steps timeline, step time.Duration) (mean, margin float64) {
	var sum, squares float64
	for _, r := range s.rounds {
		start, half, end := steps.done(r.start), steps.done(r.start.Add(r.span)), steps.done(r.start.Add(2*r.span))
		lost := ((end - half) - (half - start)) * step.Seconds() * 1e3
		sum, squares = sum+lost, squares+lost*lost
	}
	n := float64(len(s.rounds))
	const student = 2.2 // enough from 12 rounds on
	return sum / float64(s.polls), student * math.Sqrt((squares-sum*sum/n)/(n-1)*n) / float64(s.polls)
}
