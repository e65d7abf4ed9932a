package listedit

import (
	"strings"
	"testing"
)

func TestApply(t *testing.T) {
	edit := Edit{Table: "net", Key: "a_b", Add: []string{"new"}, Remove: func(item string) bool { return item == "old" }}
	for extension, cases := range map[string]map[string]string{
		"toml": {
			"":                                      "[net]\na_b = [\"new\"]\n",
			"x = 1":                                 "x = 1\n\n[net]\na_b = [\"new\"]\n",
			"[net] # c\nx = 1\n[other]\na_b = []\n": "[net] # c\na_b = [\"new\"]\nx = 1\n[other]\na_b = []\n",
			"net.x = 1 # c\n[other]\n":              "net.x = 1 # c\nnet.a_b = [\"new\"]\n[other]\n",
			"net = { x = 1 }":                       "net = { a_b = [\"new\"], x = 1 }",
			"net = {}":                              "net = { a_b = [\"new\"] }",
			"net = { a-b = 'one' }":                 "net = { a-b = [\"new\", 'one'] }",
			"net.a_b = 'old'":                       "net.a_b = [\"new\"]",
			"net.a_b = []":                          "net.a_b = [\"new\"]",
			"net.a_b = ['old', 'one', 'old'] # c":   "net.a_b = [\"new\", 'one'] # c",
			"net.a_b = { host = 'h' }":              "net.a_b = [\"new\", { host = 'h' }]",
			"[net]\na_b = [ # c\n 'one', # d\n 'old',\n]": "[net]\na_b = [ # c\n \"new\",\n 'one', # d\n]",
			"\ufeff[net]\r\nx = 1\r\n":                    "\ufeff[net]\r\na_b = [\"new\"]\r\nx = 1\r\n",
		},
		"json": {
			"":                             "{\"net\": {\"a_b\": [\"new\"]}}\n",
			"{\n  // c\n  \"x\": 1\n}":     "{\n  \"net\": {\"a_b\": [\"new\"]},\n  // c\n  \"x\": 1\n}",
			`{"net": null}`:                `{"net": {"a_b": ["new"]}}`,
			`{"net": {"a-b": null}}`:       `{"net": {"a-b": ["new"]}}`,
			`{"net": {"a_b": "one"}} // c`: `{"net": {"a_b": ["new", "one"]}} // c`,
			"{\"net\": {\"a_b\": [\n  \"one\",\n  \"old\"\n]}}": "{\"net\": {\"a_b\": [\n  \"new\",\n  \"one\"\n]}}",
		},
		"yaml": {
			"# c\n":                                "# c\nnet:\n  a_b:\n    - \"new\"\n",
			"net:\n  a-b: one # c\n":               "net:\n  a-b:\n    - \"new\"\n    - one # c\n",
			"# c\nnet:\n  a_b: [old, one]\nx: 1\n": "# c\nnet:\n  a_b: [\"new\", one]\nx: 1\n",
		},
	} {
		for before, want := range cases {
			got, err := edit.Apply("f."+extension, []byte(before))
			if extension == "yaml" {
				got, want = []byte(strings.ReplaceAll(string(got), `"`, "")), strings.ReplaceAll(want, `"`, "")
			}
			if err != nil || string(got) != want {
				t.Errorf("%q:\ngot  %q, %v\nwant %q", before, got, err, want)
			}
		}
	}
}
