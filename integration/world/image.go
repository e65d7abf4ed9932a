package world

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/opencontainers/go-digest"
	specs "github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Image holds busybox, and is in every world.
const Image = "images.test/busybox:latest"

// ImageSpec is an image of busybox and programs from this machine, since a
// world reaches no registry.
type ImageSpec struct {
	Name string
	// Root, if it is set, is a directory that has the base in place of busybox.
	Root string
	// Programs are found on PATH and put in /usr/local/bin, with their libraries.
	Programs []string
	// Linked are files of which only the libraries are added.
	Linked []string
	// Trees are directories of this machine, by the paths that they get.
	Trees map[string]string
	// Setuid makes them run as root.
	Setuid bool
	// Files are the contents of more files, by path. All are executable.
	Files  map[string]string
	Config ocispec.ImageConfig
}

// Blobs are the parts of an image, by digest.
type Blobs map[digest.Digest][]byte

func (b Blobs) add(mediaType string, data []byte) ocispec.Descriptor {
	d := digest.FromBytes(data)
	b[d] = data
	return ocispec.Descriptor{MediaType: mediaType, Digest: d, Size: int64(len(data))}
}

func mustJSON[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// Build adds the image to blobs, and returns its manifest.
func (spec ImageSpec) Build(ctx context.Context, blobs Blobs) (ocispec.Descriptor, error) {
	files, err := spec.layer(ctx)
	if err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("build %s: %w", spec.Name, err)
	}
	layer := blobs.add(ocispec.MediaTypeImageLayer, files)
	spec.Config.Env = append([]string{"PATH=/usr/local/bin:/bin"}, spec.Config.Env...)
	if len(spec.Config.Cmd)+len(spec.Config.Entrypoint) == 0 {
		spec.Config.Cmd = []string{"sh"}
	}
	config := blobs.add(ocispec.MediaTypeImageConfig, mustJSON(ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH},
		Config:   spec.Config,
		RootFS:   ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}},
	}))
	return blobs.add(ocispec.MediaTypeImageManifest, mustJSON(ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: config, Layers: []ocispec.Descriptor{layer},
	})), nil
}

// Archive builds an image, and writes it as a file that `ctr images import` takes.
func (spec ImageSpec) Archive(ctx context.Context, path string) error {
	blobs := Blobs{}
	manifest, err := spec.Build(ctx, blobs)
	if err != nil {
		return err
	}
	manifest.Annotations = map[string]string{"io.containerd.image.name": spec.Name}
	var a archive
	a.file(ocispec.ImageLayoutFile, 0o644, mustJSON(ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}))
	a.file(ocispec.ImageIndexFile, 0o644, mustJSON(ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{manifest}}))
	for _, d := range slices.Sorted(maps.Keys(blobs)) {
		a.file("blobs/sha256/"+d.Encoded(), 0o644, blobs[d])
	}
	data, err := a.finish()
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// Import builds an image and gives it to containerd.
func (w *World) Import(ctx context.Context, spec ImageSpec) error {
	path := filepath.Join(w.Scratch, "image.tar")
	if err := spec.Archive(ctx, path); err != nil {
		return err
	}
	defer os.Remove(path)
	_, err := Run(ctx, "ctr", "images", "import", path)
	return err
}

// archive is a tar file in memory, which keeps its errors until the end.
type archive struct {
	buffer bytes.Buffer
	writer *tar.Writer
	err    error
}

func (a *archive) add(header tar.Header, data []byte) {
	if a.writer == nil {
		a.writer = tar.NewWriter(&a.buffer)
	}
	header.Size = int64(len(data))
	a.err = errors.Join(a.err, a.writer.WriteHeader(&header)) // independent: finish reports the failures
	_, err := a.writer.Write(data)
	a.err = errors.Join(a.err, err)
}

func (a *archive) file(name string, mode int64, data []byte) {
	a.add(tar.Header{Name: name, Mode: mode}, data)
}

func (a *archive) finish() ([]byte, error) {
	err := errors.Join(a.err, a.writer.Close())
	return a.buffer.Bytes(), err
}
