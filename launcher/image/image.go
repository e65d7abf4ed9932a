// Package image makes the images of `agentvm run`: a base from a registry or a Dockerfile, with
// an agent and tools layered on. Every step runs in a sandbox, and is cached as an OCI image
// whose name is a hash of all that went into it.
package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agentvm/agentvm/launcher/box"
)

// Default is the base of a project that names none. It has git, curl, a compiler, and the npm that agents come from.
const Default = "docker.io/library/node:22-bookworm"

// Image has been unpacked. The zero value is the empty one.
type Image struct {
	ocispec.Image
	Layers []ocispec.Descriptor
}

// Snapshot returns the name of the snapshot that holds its files.
func (i Image) Snapshot() string { return identity.ChainID(i.RootFS.DiffIDs).String() }

// Builder is for one image. Its methods need a lease in their context.
type Builder struct {
	*box.Engine
	// For names the sandbox that the image is for. It is part of the id of each step's container.
	For string
	// Fresh has each base pulled and each step run again.
	Fresh bool
	// Sandbox is what steps run in.
	Sandbox box.Spec
	// Prepare, if it is set, adds to that what takes a while to find out.
	Prepare func(*box.Spec)
	// Begin is told of what may take long, and returns what is told of its end.
	Begin func(what string) (end func())
	// Output gets what steps print.
	Output io.Writer
}

// usedLabel holds when an image was last used. Only images that have it are pruned.
const usedLabel = "io.agentvm.used"

// load returns an image that containerd has, and notes its use.
func (b *Builder) load(ctx context.Context, name string) (Image, error) {
	found, err := b.GetImage(ctx, name)
	if err != nil {
		return Image{}, err
	}
	unpacked, err := found.IsUnpacked(ctx, b.Snapshotter)
	if err == nil && !unpacked {
		end := b.Begin("unpacking " + name)
		err = found.Unpack(ctx, b.Snapshotter)
		end()
	}
	manifest, manifestErr := images.Manifest(ctx, b.ContentStore(), found.Target(), platforms.Default())
	if err := errors.Join(err, manifestErr); err != nil {
		return Image{}, fmt.Errorf("the image %s: %w", name, err)
	}
	image := Image{Layers: manifest.Layers}
	config, err := content.ReadBlob(ctx, b.ContentStore(), manifest.Config)
	if err == nil {
		err = json.Unmarshal(config, &image.Image)
	}
	if record := found.Metadata(); err == nil && record.Labels[usedLabel] != "" {
		record.Labels = labels()
		_, err = b.ImageService().Update(ctx, record, "labels."+usedLabel)
	}
	return image, err
}

func labels() map[string]string {
	l := box.Labels()
	l[usedLabel] = time.Now().UTC().Format(time.RFC3339)
	return l
}

// Prune removes the images that were pulled or built here, and last used before then. It returns their names.
// The files of one that a sandbox stands on stay until that is removed.
func Prune(ctx context.Context, e *box.Engine, before time.Time, dryRun bool) (names []string, err error) {
	all, err := e.ImageService().List(ctx, box.Mine())
	for _, record := range all {
		if used, parseErr := time.Parse(time.RFC3339, record.Labels[usedLabel]); parseErr != nil || !used.Before(before) {
			continue
		}
		if !dryRun {
			if err := e.ImageService().Delete(ctx, record.Name); err != nil && !errdefs.IsNotFound(err) {
				return names, err
			}
		}
		names = append(names, record.Name)
	}
	return names, err
}
