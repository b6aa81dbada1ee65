package config

// CatchesUp reports whether a node that lacks updates.configsets applies them without waiting for a change.
// In ParallelCluster's own stack they are Chef's update, which must not run at boot.
func (s Settings) CatchesUp() bool { return s.Metadata != "" || !s.Paths.IsParallelCluster() }
