package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"

	"github.com/agentvm/agentvm/integration/world"
)

const (
	transferMiB = 256
	transfers   = 5
	// The thousand requests go in batches, so that the guests can take turns.
	batches, requests = 10, 100
)

// serveZeros costs the host as little as a server can.
func serveZeros(out http.ResponseWriter, r *http.Request) {
	buf := make([]byte, streamChunk)
	switch r.URL.Path {
	case "/down":
		out.Header().Set("Content-Length", strconv.Itoa(transferMiB<<20))
		for range transferMiB << 20 / len(buf) {
			_, _ = out.Write(buf) // the client counts
		}
	case "/up":
		n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, buf)
		fmt.Fprint(out, n)
	default:
		fmt.Fprintln(out, "ok")
	}
}

// networkShell is a bare guest with a network card, whose address and router start with prefix.
func networkShell(ctx context.Context, w *world.World, name, netdev, prefix string) (*shell, error) {
	s, err := bareShell(ctx, w, name, []string{"-netdev", netdev + ",id=net", "-device", "virtio-net-pci,netdev=net,romfile="})
	if err != nil {
		return nil, err
	}
	return s, s.expect(fmt.Sprintf("ip link set lo up; ip link set eth0 up; ip address add %[1]s.15/24 dev eth0; ip route add default via %[1]s.2; "+
		"echo nameserver %s > /etc/resolv.conf", prefix, world.NameServer), "")()
}

func printNetwork(ctx context.Context, w *world.World, out io.Writer) error {
	defer w.Internet.Host("api.test", http.HandlerFunc(serveZeros))()
	if err := command(ctx, "sh", "-ec", "ip tuntap add baseline mode tap; ip address add 10.5.0.2/24 dev baseline; ip link set baseline up")(); err != nil {
		return err
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0); err != nil { // of the world's own namespace
		return err
	}
	var shells []*shell
	for _, start := range []func() (*shell, error){
		func() (*shell, error) { return networkShell(ctx, w, "QEMU's user network", "user", "10.0.2") },
		func() (*shell, error) {
			return networkShell(ctx, w, "a tap device", "tap,ifname=baseline,script=no,downscript=no", "10.5.0")
		},
		func() (*shell, error) { return sandboxShell(ctx, "--annotation", "io.agentvm.egress.allow=api.test") },
	} {
		s, err := start()
		if err != nil {
			return err
		}
		defer s.close()
		shells = append(shells, s)
	}
	fmt.Fprintf(out, "through the gateway\t%s\t%s\tagentvm\tspeed against the first\tthe second\n", shells[0].name, shells[1].name)
	size := strconv.Itoa(transferMiB << 20)
	for _, job := range []struct {
		name, script, want, unit string
		amount                   float64
		rounds                   int
	}{
		{"TCP down", "curl -fsS -o /dev/null -w '%{size_download}' http://api.test/down", size, "MiB/s", transferMiB, transfers},
		{"TCP up", "curl -fsS -H Expect: -T /dev/shm/zeros http://api.test/up", size, "MiB/s", transferMiB, transfers},
		{
			"1,000 short HTTPS requests", fmt.Sprintf("curl -kfsS --http1.1 -H 'Connection: close' 'https://api.test/[1-%d]' | grep -c ok", requests),
			strconv.Itoa(requests), "a second", requests, batches,
		},
	} {
		times, err := raceScript(job.rounds, shells, "truncate -s "+size+" /dev/shm/zeros", job.script, job.want)
		if err != nil {
			return err
		}
		fmt.Fprint(out, job.name)
		for _, t := range times {
			fmt.Fprint(out, "\t", t.rate(job.amount).show(0, job.unit))
		}
		fmt.Fprintf(out, "\t%.2f\t%.2f\n", times[0].median()/times[2].median(), times[1].median()/times[2].median())
	}
	return nil
}
