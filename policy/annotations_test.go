package policy

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// lines returns settings as sorted text.
func lines(ss Settings) []string {
	var texts []string
	for _, s := range ss {
		texts = append(texts, s.Path()+"="+s.Value+map[bool]string{true: " read-only"}[s.ReadOnly])
	}
	slices.Sort(texts)
	return texts
}

func checkRoundTrip(t *testing.T, ss Settings) {
	t.Helper()
	ss = Merge(ss).Where(func(s Setting) bool { return s.Key.Annotation != "" && s.Name != anySecret })
	a, err := ss.Annotations()
	if err != nil {
		return // over the limit
	}
	if got, err := a.Settings(); err != nil || !slices.Equal(lines(got), lines(ss)) {
		t.Errorf("%q became %q, and then %q, %v", lines(ss), a, lines(got), err)
	}
	if err := a.CheckMarker([]string{MarkerVariable + "=" + a.Marker()}); err != nil {
		t.Error(err)
	}
}

func awkwardPath(r *rand.Rand) string {
	var path string
	for range 1 + r.IntN(4) {
		path += "/" + pick(r, "a", "a b", "a,b", "100%", "%2C", `"q'`, "x\ny", "\t", "é\u00a0", "$x", "a+b", "=", "\x1b[0m]")
	}
	return path
}

func TestAnnotationsRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	values := map[*Type]func() string{
		profileType:     func() string { return pick(r, "container", "team_1") },
		variableType:    func() string { return pick(r, "A", "b_1") },
		ruleType:        func() string { return append(randomRules(r, 2), mustRules("a.test")...)[0].String() },
		classType:       func() string { return pick(r, "public", "host") },
		portRangeType:   func() string { return pick(r, "*", "80", fmt.Sprint("1-", 2+r.IntN(65000))) },
		serverType:      func() string { return pick(r, "192.0.2.1", "[2001:db8::1]:5353", "dns.test:53") },
		requestType:     func() string { return pick(r, "GET+head:a.test/x/*", "*:[2001:db8::1]:8443", "POST:.a.test/é$") },
		headerType:      func() string { return pick(r, "x-api-key", "Authorization") },
		repositoryType:  func() string { return pick(r, "github.com/acme/app", "git.test/acme/*") },
		revealType:      func() string { return pick(r, "API_KEY", "certs/dev key.pem") },
		destinationType: func() string { return awkwardPath(r) },
		protectionType:  func() string { return pick(r, "git", "*", "VSCode") },
		switchType:      func() string { return pick(r, "true", "false") },
		cpusType:        func() string { return fmt.Sprint(1 + r.IntN(MaxCPUs)) },
		sizeType:        func() string { return fmt.Sprint(128+r.IntN(1<<16), "M") },
		spaceType:       func() string { return fmt.Sprint(1+r.IntN(1<<20), "M") },
		undoType:        func() string { return pick(r, "off", fmt.Sprint(1+r.IntN(1<<20), "M")) },
		durationType:    func() string { return fmt.Sprint(1+r.IntN(1000), pick(r, "ms", "s", "m", "h", "d")) },
		pathType:        func() string { return awkwardPath(r) },
		socketType:      func() string { return pick(r, "x11", awkwardPath(r)) },
		patternType:     func() string { return pick(r, "", "**") + awkwardPath(r) + pick(r, "", "/*.pem") },
		deviceType:      func() string { return "/dev" + awkwardPath(r) },
	}
	for range 1000 {
		var ss Settings
		for _, key := range Keys {
			for i := r.IntN(3); i > 0 && key.Annotation != ""; i-- {
				s := Setting{Key: key, Value: values[key.Type]()}
				if key.Name != nil {
					s.Name = pick(r, "KEY", "other_key")
				}
				s, err := s.Expand(Context{})
				if err != nil {
					t.Fatal(err)
				}
				ss = append(ss, s)
			}
		}
		checkRoundTrip(t, ss)
	}
}

func TestAnnotationsAsPeopleWriteThem(t *testing.T) {
	got, err := Annotations{
		"io.agentvm.egress.allow": "a.test, %2A.b.test\n\t c.test:22,",
		"io.agentvm.egress.deny":  "",
		"io.kubernetes.cri.x":     "%zz",
	}.Settings()
	if want := (Policy{Network: Network{Allow: mustRules("a.test *.b.test c.test:22")}}); err != nil || !reflect.DeepEqual(got.Policy(), want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestAnnotationMistakes(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"io.agentvm.egress.dney", "a.test", `did you mean "io.agentvm.egress.deny"`},
		{"IO.AgentVM.egress.deny", "a.test", `did you mean "io.agentvm.egress.deny"`},
		{" io.agentvm.egress.deny", "a.test", "unknown annotation"},
		{"io.agentvm/egress.deny", "a.test", "unknown annotation"},
		{"io.agentvm.filesystem.write", "/", "unknown annotation"},
		{"io.agentvm.profile", "", "takes one value, not 0"},
		{"io.agentvm.profile", "a%2Fb", "not a profile name"},
		{"io.agentvm.egress.allow", "a.test%2Cb.test", `holds ','`},
		{"io.agentvm.egress.allow", "a%", "two hex digits"},
		{"io.agentvm.egress.allow", strings.Repeat("a.test,", 40000), "the limit is"},
		{"io.agentvm.secret.KEY", "", "takes one value, not 0"},
		{"io.agentvm.secret.*", "a.test", "does not end in a variable's name"},
		{"io.agentvm.network", "none,public", "none cannot be combined"},
		{"io.agentvm.ingress", "80,90-80", `"90-80" is not a port`},
		{"io.agentvm.fs.protect", "src", "not an absolute path"},
	} {
		if _, err := (Annotations{c.key: c.value}).Settings(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s=%.40s: got the error %v, want %q", c.key, c.value, err, c.want)
		}
	}
}

func TestMarkerNoticesALostAnnotation(t *testing.T) {
	a := Annotations{"io.agentvm.profile": "container", "io.agentvm.egress.deny": "a.test"}
	env := []string{"PATH=/bin", MarkerVariable + "=" + a.Marker()}
	delete(a, "io.agentvm.egress.deny")
	if err := a.CheckMarker(env); err == nil || !strings.Contains(err.Error(), "io.agentvm.egress.deny") {
		t.Errorf("got the error %v, want it to name the annotation", err)
	}
}
