package timer

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// chefLog is a place in Chef's log. What stands before it is from earlier runs.
type chefLog struct {
	path string
	size int64
}

func markChefLog(paths config.Paths) chefLog {
	log := chefLog{path: filepath.Join(paths.Log, "chef-client.log")}
	if info, err := os.Stat(log.path); err == nil {
		log.size = info.Size()
	}
	return log
}

// since is the end of what has been added.
func (l chefLog) since() (lastLines, output string) {
	file, err := os.Open(l.path)
	if err != nil {
		return "", ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", ""
	}
	if info.Size() < l.size {
		l.size = 0 // it has been rotated
	}
	start := max(l.size, info.Size()-2*proc.MostOutput)
	return proc.ReadEnd(io.NewSectionReader(file, start, info.Size()-start))
}

// ending is how Chef's last run ended, as far as its log says.
type ending int

const (
	chefSilent ending = iota
	chefComplete
	chefFailed
)

func (l chefLog) ending() ending {
	_, added := l.since()
	switch complete, fatal := strings.LastIndex(added, " Run complete in "), strings.LastIndex(added, "FATAL: "); {
	case complete > fatal:
		return chefComplete
	case fatal >= 0:
		return chefFailed
	}
	return chefSilent
}
