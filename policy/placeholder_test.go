package policy

import "testing"

func TestStablePlaceholders(t *testing.T) {
	// Homes hold these, so they must never change.
	const tail = "agentvmHEIQL6IS34FTCMFCD7UTUBH27VO7M"
	for like, want := range map[string]string{"sk-proj-short": "sk-proj-" + tail, "sk-proj-a-much-longer-one": "sk-proj-" + tail, "no prefix": tail} {
		if got := Placeholder("OPENAI_API_KEY", like); got != want {
			t.Errorf("for %q got %q, want %q", like, got, want)
		}
	}
	for token, want := range map[string]bool{
		tail: true, "ghp_" + tail: true, "e30.e30." + tail: true,
		"": false, tail[1:]: false, tail + "x": false, "theirs" + tail: false, "theirs, e30.e30." + tail: false, Placeholder("OTHER", ""): false,
	} {
		if IsPlaceholder("OPENAI_API_KEY", token) != want {
			t.Errorf("%q: want %v", token, want)
		}
	}
}
