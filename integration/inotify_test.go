//go:build integration

package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// watcher is inotifywait in a container. It writes to the host's directory logs.
type watcher struct {
	t    *testing.T
	log  string
	seen int
}

func watch(t *testing.T, id, logs, name, args string) *watcher {
	t.Helper()
	sh(t, id, await+fmt.Sprintf(`
		inotifywait -m --format '%%e %%w%%f' -e create,delete,move,modify,attrib,close_write,delete_self %s >/logs/%s 2>/tmp/%[2]s &
		echo $! >> /tmp/watchers
		await grep established /tmp/%[2]s`, args, name)).prints()
	return &watcher{t: t, log: logs + "/" + name}
}

// until returns the new events, once the given one is among them.
func (w *watcher) until(event string) (events []string) {
	w.t.Helper()
	defer func() {
		if w.t.Failed() {
			w.t.Logf("the last events: %q", events)
		}
	}()
	eventually(w.t, "the guest has seen "+event, func() bool {
		text, _ := os.ReadFile(w.log)
		events = strings.Split(string(text), "\n")[w.seen:]
		return slices.Contains(events, event)
	})
	events = events[:slices.Index(events, event)+1]
	w.seen += len(events)
	return events
}

// sees requires these events and no others. A repeat counts once, as inotify may merge it.
func (w *watcher) sees(want ...string) {
	w.t.Helper()
	if got := slices.Compact(w.until(want[len(want)-1])); !slices.Equal(got, want) {
		w.t.Errorf("the guest saw %q, want %q", got, want)
	}
}

func hostWatches(t *testing.T) int {
	script := fmt.Sprintf("cat /proc/%d/fdinfo/* 2>/dev/null", process(t, shareProcess).Pid)
	return strings.Count(execute(t, nil, "sh", "-c", script).stdout, "inotify wd:")
}

func TestWatchersHearNothingOfDeniedNames(t *testing.T) {
	begin(t)
	importFileTools(t)
	project, logs := tree(t, nil), tree(t, nil)
	id := box(t, agentvm, "-v", project+":/v", "-v", logs+":/logs", annotation("fs.deny", "**/*.key"), fileTools)
	watcher := watch(t, id, logs, "log", "/v")
	eventually(t, "the host watches", func() bool { return hostWatches(t) > 0 })
	onHost(t, project, "mkdir first").ok()
	watcher.until("CREATE,ISDIR /v/first")
	onHost(t, project, "echo x > a.key; mv a.key b.key; mv b.key open").ok()
	watcher.sees("MOVED_TO /v/open")
}

func TestHostChangesReachWatchers(t *testing.T) {
	begin(t)
	importFileTools(t)
	dir := tree(t, map[string]string{
		"project/file": "old\n", "project/masked": "hidden\n", "project/dir/inner": "", "outside": "", "single": "", "logs/.keep": "",
		"config/..1/key": "one\n", "unwatched/a/b/file": "",
	})
	project, config, logs := dir+"/project", dir+"/config", dir+"/logs"
	must(t, os.Symlink("..1", config+"/..data"))
	must(t, os.Symlink("..data/key", config+"/key"))
	id := box(t, agentvm, "-v", project+":/v", "-v", "/dev/null:/v/masked", "-v", config+":/config:ro", "-v", dir+"/single:/single",
		"-v", logs+":/logs", "-v", dir+"/unwatched:/unwatched", fileTools)
	sh(t, id, "find /unwatched").ok()
	if n := hostWatches(t); n != 0 {
		t.Errorf("the host has %d watches before the guest has any", n)
	}

	// This one comes before the host can know of the watch.
	all := watch(t, id, logs, "all", "-r /v")
	write(t, project+"/file", "early\n")
	all.until("CLOSE_WRITE,CLOSE /v/file")
	must(t, os.Mkdir(project+"/settled", 0o755))
	all.until("CREATE,ISDIR /v/settled")
	eventually(t, "the host watches three directories", func() bool { return hostWatches(t) == 3 })

	t.Run("each kind", func(t *testing.T) {
		all.t = t
		write(t, project+"/dir/new \xff", "new\n")
		all.sees("CREATE /v/dir/new \xff", "MODIFY /v/dir/new \xff", "CLOSE_WRITE,CLOSE /v/dir/new \xff")
		must(t, os.Rename(project+"/dir/new \xff", project+"/file"))
		all.sees("MOVED_FROM /v/dir/new \xff", "MOVED_TO /v/file")
		must(t, os.Rename(dir+"/outside", project+"/arrived"))
		all.sees("MOVED_TO /v/arrived")
		must(t, os.Remove(project+"/arrived"))
		all.sees("DELETE /v/arrived")
		must(t, os.Chmod(project+"/masked", 0o600))
		all.sees("ATTRIB /v/masked")
		must(t, os.Rename(project+"/dir", project+"/moved"))
		all.sees("MOVED_FROM,ISDIR /v/dir", "MOVED_TO,ISDIR /v/moved")
		must(t, os.Remove(project+"/moved/inner"))
		all.sees("DELETE /v/moved/inner")
		sh(t, id, "cat /v/file /v/masked; ls /v").prints("new", "file", "masked", "moved", "settled")
	})
	t.Run("the host's tree is untouched", func(t *testing.T) {
		all.t = t
		var before, after unix.Stat_t
		write(t, project+"/file", "edited\n")
		must(t, unix.Stat(project+"/file", &before))
		all.sees("MODIFY /v/file", "CLOSE_WRITE,CLOSE /v/file")
		if must(t, unix.Stat(project+"/file", &after)); before != after {
			t.Errorf("the file was %+v, and is %+v", before, after)
		}
	})
	t.Run("the guest's own changes come once", func(t *testing.T) {
		all.t = t
		sh(t, id, "cd /v; echo x > own; chmod 600 own; mv own own2; ln -s own2 link; rm own2 link").ok()
		must(t, os.Chmod(project+"/file", 0o600))
		all.sees("CREATE /v/own", "MODIFY /v/own", "CLOSE_WRITE,CLOSE /v/own", "ATTRIB /v/own", "MOVED_FROM /v/own", "MOVED_TO /v/own2",
			"CREATE /v/link", "DELETE /v/own2", "DELETE /v/link", "ATTRIB /v/file")
	})
	t.Run("a directory is made again", func(t *testing.T) {
		all.t = t
		must(t, os.Remove(project+"/settled"))
		must(t, os.Mkdir(project+"/settled", 0o755))
		all.until("CREATE,ISDIR /v/settled")
		sh(t, id, "touch /v/settled/usable").ok()
		all.until("CLOSE_WRITE,CLOSE /v/settled/usable")
		// The survey that finds this one has found the other.
		must(t, os.Mkdir(project+"/brief", 0o755))
		all.until("CREATE,ISDIR /v/brief")
		eventually(t, "both are watched", func() bool { return hostWatches(t) == 4 })
		must(t, os.Remove(project+"/brief"))
		all.until("DELETE,ISDIR /v/brief")
	})
	t.Run("a tree is removed", func(t *testing.T) {
		all.t = t
		must(t, os.RemoveAll(project+"/settled"))
		all.sees("DELETE /v/settled/usable", "DELETE_SELF /v/settled/", "DELETE,ISDIR /v/settled")
		eventually(t, "its watch is gone", func() bool { return hostWatches(t) == 2 })
	})
	t.Run("ConfigMap and single file", func(t *testing.T) {
		before := hostWatches(t)
		volume, key := watch(t, id, logs, "volume", "/config"), watch(t, id, logs, "key", "/config/key")
		single := watch(t, id, logs, "single", "/single")
		eventually(t, "the host watches them", func() bool { return hostWatches(t) >= before+3 })
		// As kubelet does it.
		write(t, config+"/..2/key", "two\n")
		must(t, os.Symlink("..2", config+"/..data_tmp"))
		must(t, os.Rename(config+"/..data_tmp", config+"/..data"))
		must(t, os.RemoveAll(config+"/..1"))
		volume.sees("CREATE,ISDIR /config/..2", "CREATE /config/..data_tmp", "MOVED_FROM /config/..data_tmp", "MOVED_TO /config/..data", "DELETE,ISDIR /config/..1")
		key.until("DELETE_SELF /config/key")
		write(t, dir+"/single", "edited\n")
		single.sees("MODIFY /single", "CLOSE_WRITE,CLOSE /single")
		sh(t, id, "cat /config/key /single").prints("two", "edited")
	})

	sh(t, id, "kill $(cat /tmp/watchers)").ok()
	eventually(t, "the host's watches are gone", func() bool { return hostWatches(t) == 0 })
}
