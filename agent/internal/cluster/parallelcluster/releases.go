package parallelcluster

import (
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// DefaultVersion is the ParallelCluster release of a new cluster.
const DefaultVersion = "3.16.2"

// previousVersion is the last release with Amazon Linux 2 and AWS Batch.
const previousVersion = "3.15.1"

// defaultVersion is the newest release that can run a configuration.
func defaultVersion(configuration *jsondoc.Value, at fault.Place, report *fault.Report) string {
	for _, path := range [][]string{{"Scheduling", "Scheduler"}, {"Image", "Os"}} {
		if value := template.Text(configuration.Get(path...)); value == "awsbatch" || value == "alinux2" {
			report.Warnf(template.At(at, configuration, path...), "release 3.16 dropped %s, so a new cluster gets %s and not %s", value, previousVersion, DefaultVersion)
			return previousVersion
		}
	}
	return DefaultVersion
}

// A knownFault is one that ParallelCluster's makers have published.
type knownFault struct {
	// The fault is in the releases from first up to, but not including, fixed.
	first, fixed pcconfig.Release
	// ofRole is set if it lies in the provider's default role.
	ofRole bool
	// meets reports whether going from one configuration to the next runs into it. deployed is nil in a create.
	meets func(deployed, next *jsondoc.Value) bool
	// key is where the warning points.
	key string
	// effect follows "release X", and ends with the source.
	effect string
}

func knownFaults() []knownFault {
	creates := func(deployed, _ *jsondoc.Value) bool { return deployed == nil }
	return []knownFault{
		{
			first: "3.7", fixed: "3.16", ofRole: true, meets: addsLoginPool, key: "LoginNodes",
			effect: "cannot create login nodes, as its provider's default role may not tag their load balancer's listener (aws-parallelcluster issue 7491)",
		},
		{
			fixed: "3.15", ofRole: true, meets: addsAlarms,
			effect: "cannot create the head node's alarms, as its provider's default role lacks cloudwatch:TagResource (aws-parallelcluster issue 7331)",
		},
		{
			fixed: "3.14", meets: creates,
			effect: "needs Lambda's Python 3.9, for which AWS announced the end of new functions (aws-parallelcluster issue 7287)",
		},
		{
			first: "3.7", fixed: "3.14", meets: addsLoginKey, key: "LoginNodes",
			effect: "lets nobody log in with a pool's KeyName if that differs from the head node's (aws-parallelcluster issue 6811)",
		},
		{
			first: "3.11.0", fixed: "3.11.1", meets: creates,
			effect: "may fail to submit jobs, because of how it sets Pyxis up (aws-parallelcluster issue 6459)",
		},
		{
			first: "3.9.0", fixed: "3.9.1", meets: unmountsStorage, key: "SharedStorage",
			effect: "may DELETE THE FILES on storage that an update unmounts; back them up first (release notes of 3.9.1)",
		},
	}
}

func warnOfKnownFaults(t *template.Template, m member, deployed *jsondoc.Value, at fault.Place, report *fault.Report) {
	r := release(t, m.id)
	for _, known := range knownFaults() {
		affected := r.Before(known.fixed) && !r.Before(known.first) && (!known.ofRole || hasDefaultRole(t, m.id))
		if !affected || !known.meets(deployed, m.configuration()) {
			continue
		}
		place, fix := at, "it is mended in "+string(known.fixed)
		if known.key != "" {
			place = template.At(at, m.configuration(), known.key)
		}
		if known.ofRole {
			fix += ", or grant the right with --iam-policies or --lambda-role"
		}
		report.Warnf(place, "release %s %s; %s", r, known.effect, fix)
	}
}

// adds reports whether a list has an item whose key has a value that no item of another list has.
func adds(from, to *jsondoc.Value, key ...string) bool {
	return slices.ContainsFunc(template.Items(to), func(item *jsondoc.Value) bool {
		return !slices.ContainsFunc(template.Items(from), func(other *jsondoc.Value) bool { return jsondoc.Equal(item.Get(key...), other.Get(key...)) })
	})
}

func addsLoginPool(deployed, next *jsondoc.Value) bool {
	return adds(deployed.Get("LoginNodes", "Pools"), next.Get("LoginNodes", "Pools"), "Name")
}

func addsLoginKey(deployed, next *jsondoc.Value) bool {
	return addsLoginPool(deployed, next) && slices.ContainsFunc(template.Items(next.Get("LoginNodes", "Pools")), func(pool *jsondoc.Value) bool {
		key := pool.Get("Ssh", "KeyName")
		return key != nil && !jsondoc.Equal(key, next.Get("HeadNode", "Ssh", "KeyName"))
	})
}

func addsAlarms(deployed, next *jsondoc.Value) bool {
	has := func(configuration *jsondoc.Value) bool {
		enabled, said := template.Boolean(template.Text(configuration.Get("Monitoring", "Alarms", "Enabled")))
		return configuration != nil && (enabled || !said)
	}
	return has(next) && !has(deployed)
}

func unmountsStorage(deployed, next *jsondoc.Value) bool {
	return adds(next.Get("SharedStorage"), deployed.Get("SharedStorage"), "MountDir")
}
