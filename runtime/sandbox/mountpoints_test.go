package sandbox

import (
	"reflect"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestMountPointsBelongToTheNearestEarlierMount(t *testing.T) {
	got := mountPointsBySource([]specs.Mount{
		{Destination: "/src/covered", Source: "a"}, {Destination: "/src/", Source: "project"}, {Destination: "/src2", Source: "b"},
		{Destination: "/src/web/deps", Source: "deps"}, {Destination: "src/covered/tmp", Source: "tmpfs"},
		{Destination: "/src/web/deps/file", Source: "c"}, {Destination: "/src2", Source: "d"},
	})
	if want := map[string][]string{"project": {"/web/deps", "/covered/tmp"}, "deps": {"/file"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
