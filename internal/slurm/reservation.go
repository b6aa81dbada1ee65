package slurm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// Reservation names the only one that this node ever touches. Names that begin "pcluster-" are ParallelCluster's.
func (n Node) Reservation() string { return "hpc-agent-" + n.Name }

// ErrNoReservation means that there is none to extend or release.
var ErrNoReservation = errors.New("there is no such reservation")

// Extend makes the reservation last this long from now.
func (n Node) Extend(ctx context.Context, length time.Duration) error {
	_, err := n.run(ctx, "scontrol", "update", "ReservationName="+n.Reservation(), fmt.Sprintf("EndTime=now+%dminutes", minutes(length)))
	if isAbsent(err) {
		return ErrNoReservation
	}
	return err
}

// Reserve keeps new jobs off the node for this long from now, and leaves running ones alone.
func (n Node) Reserve(ctx context.Context, length time.Duration) error {
	// Without OVERLAP any other reservation on the node would refuse this one. MAINT makes ParallelCluster replace nodes.
	_, err := n.run(ctx, "scontrol", "create", "reservation", "ReservationName="+n.Reservation(), "Nodes="+n.Name, "Users=root",
		"StartTime=now", fmt.Sprint("Duration=", minutes(length)), "Flags=IGNORE_JOBS,OVERLAP")
	return err
}

// Release deletes the reservation.
func (n Node) Release(ctx context.Context) error {
	_, err := n.run(ctx, "scontrol", "delete", "ReservationName="+n.Reservation())
	if isAbsent(err) {
		return ErrNoReservation
	}
	return err
}

func isAbsent(err error) bool { return says(err, "Requested reservation is invalid") }

func minutes(length time.Duration) int { return int(math.Ceil(length.Minutes())) }
