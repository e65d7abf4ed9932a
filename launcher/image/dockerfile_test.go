package image

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// These have no step, and so need no sandbox.
func TestDockerfileAsItIsSaved(t *testing.T) {
	const (
		clean = "ARG DIR=app\nFROM scratch AS base\nARG DIR\nENV A=\"one $DIR\" \\\n  B=two\nWORKDIR /$DIR\n\nFROM base\nWORKDIR src\nUSER nobody\n"
		built = "[A=one app B=two] /app/src nobody"
	)
	for text, want := range map[string]string{
		clean: built, "\ufeff" + clean: built, strings.ReplaceAll(clean, "\n", " \r\n"): built, strings.ReplaceAll(clean, "FROM", " from"): built,
		"": "Dockerfile: ",
		"FROM scratch\n\nADD https://a.example /": "Dockerfile:3: ADD of a URL",
		"FROM scratch\nCOPY missing /":            `Dockerfile:2: there is no "missing"`,
		"FROM other":                              "Dockerfile:1: asked for other",
		clean + strings.Repeat("ENV A=b\n", 1000): "up to 500 instructions",
	} {
		dir := t.TempDir()
		d := Dockerfile{Path: dir + "/Dockerfile", Context: dir, Base: func(name string) (Image, error) { return Image{}, errors.New("asked for " + name) }}
		if err := os.WriteFile(d.Path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		image, err := new(Builder).Build(t.Context(), d)
		if got := fmt.Sprintln(image.Config.Env, image.Config.WorkingDir, image.Config.User, err); !strings.Contains(got, want) {
			t.Errorf("%.200q: got %s, want %s", text, got, want)
		}
	}
}
