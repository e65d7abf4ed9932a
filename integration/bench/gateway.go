package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy/compile"
)

const flows = 2000

// secretFlags make api.test a host that is inspected and scrubbed. other.test is passed through.
var secretFlags = []string{
	"--runtime", compile.Runtime, "--log-driver", "none", "-e", "KEY=made-up-key-of-the-benchmark", "--annotation", "io.agentvm.secret.KEY=api.test",
	"--annotation", "io.agentvm.egress.allow=api.test,other.test," + world.APIAddress + ":7",
}

// printGatewayMemory gives each load a sandbox of its own, and prints the most that its gateway ever held.
func printGatewayMemory(ctx context.Context, w *world.World, table io.Writer) error {
	defer w.Internet.Host("api.test", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if world.Pages(out, r); r.URL.Path == "/stream" {
			_ = http.NewResponseController(out).Flush()
			<-r.Context().Done()
		}
	}))()
	hold := func(url string) string {
		return fmt.Sprintf("probe hold-flows '%d %s' 2>&1 | head -n 1 > /tmp/out & until [ -s /tmp/out ]; do sleep 1; done; grep holding /tmp/out", flows, url)
	}
	stream := func(mebibytes int) string {
		// ChaCha20 is the cipher that an emulated guest is least slow at.
		const curl = "curl -fsS --tls13-ciphers TLS_CHACHA20_POLY1305_SHA256"
		return fmt.Sprintf("%s 'https://api.test/noise?bytes=%d' | %[1]s -T - https://api.test/sum | grep %[3]s", curl, mebibytes<<20, world.Sum(world.Noise(int64(mebibytes)<<20)))
	}
	fmt.Fprintln(table, "the gateway's peak memory (RSS)\tMiB\tagainst one request\tseconds")
	var base float64
	for _, load := range [][2]string{
		{"one request", "curl -fsS https://api.test/"},
		{"2,000 TLS connections, passed through", hold("https://other.test/")},
		{"2,000 UDP flows", hold("udp://" + world.APIAddress)},
		{"2,000 TLS connections, inspected", hold("https://api.test/")},
		{"2,000 inspected, each with a response under way", hold("https://api.test/stream")},
		{"16 MiB down and up, inspected", stream(16)},
		{"256 MiB down and up, inspected", stream(256)},
	} {
		peak, took, err := measureGateway(ctx, w, load[1])
		if err != nil {
			return fmt.Errorf("%s: %w", load[0], err)
		}
		if base == 0 {
			base = peak
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.1f times\t%.0f\n", load[0], peak, peak/base, took.Seconds())
	}
	return nil
}

func measureGateway(ctx context.Context, w *world.World, script string) (peak float64, took time.Duration, err error) {
	if _, err := world.Run(ctx, "nerdctl", slices.Concat([]string{"run", "-d", "--name", "load", "--ulimit", "nofile=4096"}, secretFlags, []string{toolsImage, "sleep", "3600"})...); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	_, err = world.Run(ctx, "nerdctl", "exec", "load", "sh", "-c", script)
	took = time.Since(start)
	for _, p := range w.Processes() {
		if strings.HasSuffix(p.Name, "gateway") {
			_, _ = fmt.Sscanf(p.Field("status", "VmHWM"), "%f kB", &peak)
		}
	}
	_, removeErr := world.Run(ctx, "nerdctl", "rm", "-f", "load")
	return peak / 1024, took, errors.Join(err, removeErr)
}
