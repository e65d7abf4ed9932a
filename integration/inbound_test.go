//go:build integration

package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/integration/world"
)

func addressOf(t *testing.T, id string) string {
	t.Helper()
	return strings.TrimSpace(nerdctl(t, "inspect", "-f", "{{.NetworkSettings.IPAddress}}", id).ok().stdout)
}

// inNetworkOf runs a command of the host's in a container's network namespace, as port-forward does.
func inNetworkOf(t *testing.T, id string, command ...string) result {
	t.Helper()
	pid := strings.TrimSpace(nerdctl(t, "inspect", "-f", "{{.State.Pid}}", id).ok().stdout)
	return execute(t, nil, "nsenter", append([]string{"-t", pid, "-n"}, command...)...)
}

// fetch returns a page, or "refused".
func fetch(r result) string {
	const couldNotConnect = 7
	if r.status == couldNotConnect {
		return "refused"
	}
	return strings.TrimSpace(r.stdout + r.stderr)
}

func get(t *testing.T, url string) string {
	t.Helper()
	return fetch(execute(t, nil, "curl", "-gsS", url))
}

func awaitPage(t *testing.T, url, want string) {
	t.Helper()
	eventually(t, url+" answers "+want, func() bool { return get(t, url) == want })
}

// serve starts servers in the background of a running container.
func serve(t *testing.T, id string, commands ...string) {
	t.Helper()
	sh(t, id, "probe "+strings.Join(commands, " > /dev/null 2>&1 & probe ")+" > /dev/null 2>&1 &").ok()
}

func TestPublishedPorts(t *testing.T) {
	begin(t)
	for _, runtime := range []string{runc, agentvm, agentvm} {
		id := box(t, runtime, "-p", "8088:80", "-p", "8099:99/udp", annotation("ingress", "80,90-99"), tools)
		serve(t, id, "web :80", "udp-echo :99")
		awaitPage(t, "127.0.0.1:8088", "hello to 10.4.0.1")
		// A peer's own address arrives.
		outside := func(command ...string) result {
			return execute(t, nil, "nsenter", append([]string{"--net=/run/netns/internet"}, command...)...)
		}
		outside("curl", "-sS", world.NodeAddress+":8088").prints("hello to 198.51.100.2")
		eventually(t, "UDP is echoed", func() bool { return outside("probe", "udp-ask", world.NodeAddress+":8099").stdout == "echoed\n" })
		const size = 8 << 20
		if r := execute(t, world.Noise(size), "curl", "-sS", "--data-binary", "@-", "127.0.0.1:8088/echo"); world.Sum(strings.NewReader(r.stdout)) != world.Sum(world.Noise(size)) {
			t.Errorf("under %s, %d of %d bytes came back: %s", runtime, len(r.stdout), size, r.stderr)
		}
		nerdctl(t, "rm", "-f", id).ok()
	}
}

func TestPortsFollowTheGuestsListeners(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		id := box(t, runtime, containerProfile, tools)
		pod := addressOf(t, id)
		seen := []string{get(t, pod+":80")}
		serve(t, id, "web :80", "web 127.0.0.1:81", "web "+pod+":82")
		for _, url := range []string{"127.0.0.1:80", "127.0.0.1:81", pod + ":82"} {
			eventually(t, url+" answers", func() bool { return inNetworkOf(t, id, "curl", "-sS", url).status == 0 })
		}
		for _, port := range []string{":80", ":81", ":82", ":83"} {
			seen = append(seen, port+" "+get(t, pod+port)+", on loopback "+fetch(inNetworkOf(t, id, "curl", "-sS", "127.0.0.1"+port)))
		}
		sh(t, id, "kill $(pidof probe)").ok()
		awaitPage(t, pod+":80", "refused")
		return result{t: t, stdout: strings.Join(seen, "\n") + "\n"}
	}).prints(
		"refused",
		":80 hello to 10.4.0.1, on loopback hello to 127.0.0.1",
		":81 refused, on loopback hello to 127.0.0.1",
		":82 hello to 10.4.0.1, on loopback refused",
		":83 refused, on loopback refused",
	)
}

func TestIngressIsClosedByDefault(t *testing.T) {
	for flag, open := range map[string][]string{
		"--quiet":                   {"tcp 127.0.0.1:80", "tcp 127.0.0.1:81", "tcp [::1]:80", "tcp [::1]:81"},
		annotation("ingress", "80"): {"tcp 127.0.0.1:80", "tcp 127.0.0.1:81", "tcp POD:80", "tcp [::1]:80", "tcp [::1]:81", "udp POD:80"},
	} {
		t.Run(flag, func(t *testing.T) {
			begin(t)
			id := box(t, agentvm, flag, tools)
			// Port 53 on loopback could be the pod's resolver.
			serve(t, id, "udp-echo :80", "udp-echo :81", "web :53", "web :80", "web :81")
			sh(t, id, "until [ $(netstat -ltun | grep -c -E ':(53|80|81) ') = 5 ]; do sleep 0.1; done").ok()
			var got []string
			_ = world.Eventually(t.Context(), 20*time.Second, func() error {
				listed := inNetworkOf(t, id, "sh", "-c", "ss -Hltun | awk '{ print $1, $5 }'").ok().stdout
				if got = slices.Sorted(strings.SplitSeq(strings.ReplaceAll(strings.TrimSpace(listed), addressOf(t, id), "POD"), "\n")); !slices.Equal(got, open) {
					return os.ErrNotExist
				}
				return nil
			})
			if !slices.Equal(got, open) {
				t.Errorf("the pod listens on %q, want %q", got, open)
			}
		})
	}
}

func TestIngressUnderHostNetworking(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "--net", "host", annotation("ingress", "8071"), tools)
	serve(t, id, "web :8072")
	sh(t, id, "until wget -qO /dev/null 127.0.0.1:8072; do sleep 0.1; done").ok()
	serve(t, id, "web :8071")
	awaitPage(t, world.NodeAddress+":8071", "hello to "+world.NodeAddress)
	awaitPage(t, "127.0.0.1:8071", "hello to 127.0.0.1")
	if onNode, onLoopback := get(t, world.NodeAddress+":8072"), get(t, "127.0.0.1:8072"); onNode != "refused" || onLoopback != "refused" {
		t.Errorf("a port that was not granted answers %q and %q", onNode, onLoopback)
	}
}

func TestUDPAndPing(t *testing.T) {
	begin(t)
	const script = `
		probe udp-ask api.test:7; probe udp-ask api.test:9
		for host in api.test other.test; do ping -c 2 -W 3 -s 3000 $host | grep -o '[0-9] packets received'; done`
	compareWithRunc(t, func(runtime string) result {
		return nerdctl(t, runArgs(runtime, containerProfile, tools, "sh", "-c", script)...)
	}).prints("echoed", "refused", "2 packets received", "2 packets received")

	// A name opens TCP, and ping only where it has every port.
	w.Internet.TakeVisits()
	sh(t, hostile(t, annotation("egress.allow", "api.test:7,other.test:*")), script).
		prints("refused", "refused", "0 packets received", "2 packets received")
	expectVisits(t, "dns api.test", "dns other.test")
	run(t, annotation("egress.allow", world.APIAddress+":7"), tools, "probe", "udp-ask", world.APIAddress+":7").prints("echoed")
}

// network makes a nerdctl network for the test.
func network(t *testing.T, args ...string) string {
	t.Helper()
	nerdctl(t, append(append([]string{"network", "create"}, args...), "custom")...).ok()
	t.Cleanup(func() { nerdctl(t, "network", "rm", "custom").ok() })
	return "--network=custom"
}

func TestIPv6(t *testing.T) {
	flag := network(t, "--ipv6", "--subnet", "2001:db8:4::/64")
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		id := box(t, runtime, flag, "--ip6", "2001:db8:4::66", containerProfile, tools)
		defer nerdctl(t, "rm", "-f", id)
		inNetworkOf(t, id, "ip", "-6", "route", "add", "default", "via", "2001:db8:4::1").ok()
		serve(t, id, "web :80")
		awaitPage(t, "[2001:db8:4::66]", "hello to 2001:db8:4::1")
		return sh(t, id, "curl -6sS dual.test; probe udp-ask '["+world.APIAddress6+"]:7'; ping -6 -c 1 dual.test | grep -o '1 packets received'")
	}).prints("hello from dual.test", "echoed", "1 packets received")
}

func TestIPv6IsJudgedLikeIPv4(t *testing.T) {
	flag := network(t, "--ipv6", "--subnet", "2001:db8:4::/64")
	begin(t)
	const open, closed = "2001:db8:1::10", "2001:db8::2"
	id := box(t, agentvm, flag, "--privileged", annotation("egress.allow", "2001:db8:1::/48,*:80"), annotation("egress.deny", "["+open+"]:8080,"+world.OtherAddress), tools)
	inNetworkOf(t, id, "ip", "-6", "route", "add", "default", "via", "2001:db8:4::1").ok()
	for range 2 {
		reach(t, id, map[string]bool{
			"https://[" + open + "]": true, "[" + open + "]:8080": false, "[" + closed + "]:8080": false, "[fd00:5::1]": false,
			// These stand for a denied address, a private one and the node's.
			"[64:ff9b::" + world.OtherAddress + "]": false, "[::ffff:" + world.PrivateAddress + "]": false, "[2001:db8::1]": false,
		})
		sh(t, id, "for to in "+open+" "+closed+"; do probe udp-ask [$to]:7; ping -c 1 -W 2 $to > /dev/null 2>&1; echo $?; done").prints("echoed", "0", "refused", "1")
		expectVisits(t, "http ["+open+"]", "tcp ["+open+"]:443", "tls ", "udp ["+open+"]:7")
		sh(t, id, "probe flush-rules").ok()
	}
	expectRecords(t, id, "blocked tcp [64:ff9b::cb00:7114]:80 "+world.OtherAddress, "blocked tcp [fd00:5::1]:80", "blocked icmp "+closed)
}

func TestUnroutableIPv6FallsBack(t *testing.T) {
	// nerdctl gives the pod an IPv6 address, and no route.
	flag := network(t, "--ipv6", "--subnet", "2001:db8:4::/64")
	begin(t)
	id := box(t, agentvm, flag, annotation("egress.allow", "dual.test"), tools)
	// With this much patience for IPv6, only a refusal can make curl move on in time.
	sh(t, id, "curl -sS --happy-eyeballs-timeout-ms 100000 --max-time 90 -w '%{remote_ip}\n' dual.test; curl -6sS dual.test 2>&1 | grep -c 'connect to'").
		prints("hello from dual.test", world.APIAddress, "1")
}

func TestSmallMTU(t *testing.T) {
	flag := network(t, "-o", "mtu=1300")
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		return execute(t, world.Noise(4<<20), "nerdctl", runArgs(runtime, "-i", flag, containerProfile, tools, "curl", "-fsS", "-T", "-", "api.test/sum")...)
	}).prints(world.Sum(world.Noise(4 << 20)))
}

func TestPeerStartedLater(t *testing.T) {
	begin(t)
	client := box(t, agentvm, annotation("egress.allow", "peer"), tools)
	serve(t, box(t, agentvm, "--name", "peer", annotation("ingress", "80"), tools), "web :80")
	eventually(t, "the peer answers", func() bool { return sh(t, client, "curl -sS peer").stdout == "hello to "+addressOf(t, client)+"\n" })
}

func TestInterfaceAddedAfterCreate(t *testing.T) {
	begin(t)
	s := connect(t)
	task, err := s.container(agentvm, "wget -qO- "+world.APIAddress, func(spec *specs.Spec) {
		spec.Annotations = map[string]string{"io.agentvm.egress.allow": world.APIAddress}
	}).NewTask(s.ctx, cio.NullIO)
	must(t, err)
	execute(t, nil, "sh", "-ec", fmt.Sprintf(`
		ip link add vethlate type veth peer name eth0 netns %[1]d
		ip address add 10.7.0.1/24 dev vethlate; ip link set vethlate up; echo 1 > /proc/sys/net/ipv4/ip_forward
		nsenter -t %[1]d -n sh -ec 'ip address add 10.7.0.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.7.0.1'`, task.Pid())).ok()
	must(t, task.Start(s.ctx))
	s.finish(task)
	expectVisits(t, "tcp "+world.APIAddress+":80", "http "+world.APIAddress)
}
