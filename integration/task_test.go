//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// lifecycle takes a task through its life, and returns all that a client sees of it.
func lifecycle(t *testing.T, runtime string) []string {
	t.Helper()
	s := connect(t)
	published, failed := s.Subscribe(s.ctx, `topic~="^/tasks/"`)
	var seen []string
	see := func(step string, p client.Process, err error) {
		status, statusErr := p.Status(s.ctx)
		seen = append(seen, fmt.Sprintf("%s: error %v, then %s %d %v", step, errdefs.Resolve(err), status.Status, status.ExitStatus, errdefs.Resolve(statusErr)))
	}
	task, err := s.container(runtime, "sleep 600", nil).NewTask(s.ctx, cio.NullIO)
	must(t, err)
	see("create", task, nil)
	see("start", task, task.Start(s.ctx))
	_, err = task.Delete(s.ctx)
	see("delete while running", task, err)

	spec := &specs.Process{Args: []string{"/bin/sh", "-c", "exit 5"}, Cwd: "/"}
	exec, err := task.Exec(s.ctx, "one", spec, cio.NullIO)
	must(t, err)
	_, err = task.Exec(s.ctx, "one", spec, cio.NullIO)
	see("exec twice", exec, err)
	must(t, exec.Start(s.ctx))
	s.finish(exec)
	see("kill after the exit", exec, exec.Kill(s.ctx, syscall.SIGTERM))
	_, err = exec.Delete(s.ctx)
	see("delete the exec", exec, err)

	must(t, task.Kill(s.ctx, syscall.SIGKILL))
	s.finish(task)
	see("kill after the exit", task, task.Kill(s.ctx, syscall.SIGKILL))
	_, err = task.Delete(s.ctx)
	see("delete", task, err)

	for deadline := time.After(5 * time.Second); !slices.Contains(seen, lastEvent); {
		select {
		case envelope := <-published:
			event, err := typeurl.UnmarshalAny(envelope.Event)
			must(t, err)
			if exit, ok := event.(*events.TaskExit); ok {
				envelope.Topic += fmt.Sprint(" ", exit.ID == "one", " ", exit.ExitStatus, " ", exit.Pid != 0)
			}
			seen = append(seen, envelope.Topic)
		case err := <-failed:
			t.Fatalf("the subscription ended: %v", err)
		case <-deadline:
			return seen
		}
	}
	return seen
}

const lastEvent = "/tasks/delete"

func TestStatesAndEventsMatchRunc(t *testing.T) {
	begin(t)
	// runc's shim does not wait for its last event before it exits, and now and
	// then loses it. The oracle gets further tries; agentvm gets one.
	var want []string
	for try := 0; try < 10 && !slices.Contains(want, lastEvent); try++ {
		t.Run("runc", func(t *testing.T) { want = lifecycle(t, runc) })
	}
	if got := lifecycle(t, agentvm); !slices.Equal(got, want) || !slices.Contains(got, lastEvent) {
		t.Errorf("agentvm:\n%s\n\nrunc:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// CRI stops a container while another of its threads deletes that, and forgives only "not found".
func TestKillThatADeleteOvertakes(t *testing.T) {
	begin(t)
	s := connect(t)
	task, err := s.container(agentvm, "sleep 600", nil).NewTask(s.ctx, cio.NullIO)
	must(t, err)
	must(t, task.Start(s.ctx))
	for round := 0; round < 40 && !t.Failed(); round++ {
		exec, err := task.Exec(s.ctx, fmt.Sprint("round", round), &specs.Process{Args: []string{"/bin/sleep", "600"}, Cwd: "/"}, cio.NullIO)
		must(t, err)
		must(t, exec.Start(s.ctx))
		var killers sync.WaitGroup
		for range 200 {
			killers.Go(func() {
				if err := exec.Kill(s.ctx, syscall.SIGKILL); err != nil && !errdefs.IsNotFound(err) {
					t.Errorf("kill: %v", err)
				}
			})
		}
		s.finish(exec)
		_, err = exec.Delete(s.ctx)
		killers.Wait()
		must(t, err)
	}
}

func TestTaskThatNeverStarts(t *testing.T) {
	begin(t)
	s := connect(t)
	volume := t.TempDir()
	task, err := s.container(agentvm, "touch /v/ran", withVolume(volume)).NewTask(s.ctx, cio.NullIO)
	must(t, err)
	_, err = task.Delete(s.ctx, client.WithProcessKill)
	must(t, err)
	if _, err := os.Stat(filepath.Join(volume, "ran")); err == nil {
		t.Error("the command ran without a start")
	}
}

// recordingHook appends the state that it is given to a file.
func recordingHook(file, name, then string) []specs.Hook {
	script := fmt.Sprintf(`{ echo "\"$NAME\""; cat; } >> %s; %s`, file, then)
	return []specs.Hook{{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: []string{"NAME=" + name}}}
}

func hookCalls(t *testing.T, file string) []string {
	t.Helper()
	f, err := os.Open(file)
	must(t, err)
	defer f.Close()
	var calls []string
	for decoder := json.NewDecoder(f); decoder.More(); {
		var (
			name  string
			state specs.State
		)
		must(t, decoder.Decode(&name))
		must(t, decoder.Decode(&state))
		calls = append(calls, fmt.Sprint(name, " ", state.Status, " ", state.ID, " ", state.Pid != 0, " ", state.Annotations["note"]))
	}
	return calls
}

func TestHooks(t *testing.T) {
	begin(t)
	s, file := connect(t), filepath.Join(t.TempDir(), "calls")
	task, err := s.container(agentvm, "true", func(spec *specs.Spec) {
		spec.Annotations = map[string]string{"note": "kept"}
		spec.Hooks = &specs.Hooks{
			Prestart:      recordingHook(file, "prestart", ""), //nolint:staticcheck // clients still send it
			CreateRuntime: recordingHook(file, "createRuntime", ""),
			Poststart:     recordingHook(file, "poststart", ""),
			Poststop:      slices.Concat(recordingHook(file, "failing", "exit 1"), recordingHook(file, "poststop", "")),
		}
	}).NewTask(s.ctx, cio.NullIO)
	must(t, err)
	must(t, task.Start(s.ctx))
	s.finish(task)
	_, err = task.Delete(s.ctx)
	must(t, err)
	expectNothingLeft(t)
	if got, want := hookCalls(t, file), []string{
		"prestart creating task-agentvm true kept",
		"createRuntime creating task-agentvm true kept",
		"poststart running task-agentvm true kept",
		"failing stopped task-agentvm false kept",
		"poststop stopped task-agentvm false kept",
	}; !slices.Equal(got, want) {
		t.Errorf("hooks ran as %q, want %q", got, want)
	}
}

func TestFailingHookStopsTheStart(t *testing.T) {
	for then, want := range map[string]string{"echo no network >&2; exit 1": "no network", "sleep 600": "timeout of 1s"} {
		t.Run(want, func(t *testing.T) {
			begin(t)
			s, file := connect(t), filepath.Join(t.TempDir(), "calls")
			_, err := s.container(agentvm, "true", func(spec *specs.Spec) {
				spec.Hooks = &specs.Hooks{CreateRuntime: recordingHook(file, "createRuntime", then), Poststop: recordingHook(file, "poststop", "")}
				spec.Hooks.CreateRuntime[0].Timeout = new(1)
			}).NewTask(s.ctx, cio.NullIO)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got the error %v, want %q", err, want)
			}
			if got := hookCalls(t, file); len(got) != 2 || !strings.HasPrefix(got[1], "poststop") {
				t.Errorf("hooks ran as %q, want poststop to undo createRuntime", got)
			}
		})
	}
}
