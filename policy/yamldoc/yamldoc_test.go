package yamldoc

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func randomText(r *rand.Rand, pieces ...string) string {
	var text strings.Builder
	for range r.IntN(6) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}

// Printing must change no value, whether it was in the document or has been put in.
func TestValuesSurvive(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 9))
	type item struct{ Old, New string }
	checked := 0
	for range 5000 {
		old := randomText(r, ">", ">-", "|", "|+", ">+", "|2") + "\n" + randomText(r, "    a b\n", "      --c \\\n", "\n", "    # d\n", "    \te \n")
		text := "list:\n- old: " + old
		var want struct{ List []item }
		if yaml.Unmarshal([]byte(text), &want) != nil {
			continue
		}
		want.List[0].New = randomText(r, "a", " ", "\n", "\t", "no", ": ", "#", "'", `"`, "~", "1", "\r", "\x1b", "\x7f", "\u0085", "\u2028", "é", "null")
		documents, err := Parse([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		Add(Get(documents[0].Content[0], "list").Content[0], map[string]string{"new": want.List[0].New})
		printed, err := Print(documents)
		var got struct{ List []item }
		if err != nil || yaml.Unmarshal([]byte(printed), &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q with %q became %q, %v", text, want.List[0].New, printed, err)
		}
		checked++
	}
	if checked < 500 {
		t.Errorf("only %d documents were valid", checked)
	}
}
