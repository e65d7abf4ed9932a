package image

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/rootfs"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/policy"
)

const (
	cacheRepository = "agentvm.invalid/step:"
	// BuildPrefix starts the id of a container in which a step runs.
	BuildPrefix = "build-"
	defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// ErrStep is part of the error of a step that has begun.
var ErrStep = errors.New("failed")

// Env returns the image's variables.
func (i Image) Env() []string { return box.Merged([]string{defaultPath}, i.Config.Env) }

// step returns base with what work changes in it. facts are all that this depends on besides base and the tier.
func (b *Builder) step(ctx context.Context, base Image, title string, facts []string, work func(*box.Box) error) (Image, error) {
	name := cacheRepository + digest.FromString(fmt.Sprintf("%q %q %q %q", base.Snapshot(), base.Env(), facts, b.Sandbox.Annotations[policy.TrustAnnotation])).Encoded()
	if !b.Fresh {
		if cached, err := b.load(ctx, name); err == nil {
			cached.Config = base.Config
			return cached, nil
		}
	}
	defer b.Begin(title)()
	var next Image
	err := b.within(ctx, base, work, func(snapshot string) (err error) {
		next, err = b.commit(ctx, base, snapshot, name)
		return err
	})
	if err != nil {
		return Image{}, fmt.Errorf("%s %w: %w", title, ErrStep, err)
	}
	return next, nil
}

// within runs work in a sandbox of an image. keep, which may be nil, then gets its snapshot.
func (b *Builder) within(ctx context.Context, image Image, work func(*box.Box) error, keep func(snapshot string) error) error {
	id, snapshots := BuildPrefix+b.For+"-"+strings.ToLower(rand.Text()[:8]), b.SnapshotService(b.Snapshotter)
	if _, err := snapshots.Prepare(ctx, id, image.Snapshot()); err != nil {
		return err
	}
	defer func() { _ = snapshots.Remove(context.WithoutCancel(ctx), id) }() // it is gone if it was kept
	spec := b.Sandbox
	if b.Prepare != nil {
		b.Prepare(&spec)
	}
	spec.Env = slices.Concat(image.Env(), spec.Env)
	running, err := b.Start(ctx, id, id, spec)
	if err != nil {
		return err
	}
	if err := errors.Join(work(running), running.Stop(ctx)); err != nil || keep == nil { // independent: it stops however the work went
		return err
	}
	return keep(id)
}

// commit does not compress the layer, which goes nowhere.
func (b *Builder) commit(ctx context.Context, base Image, snapshot, name string) (Image, error) {
	snapshots := b.SnapshotService(b.Snapshotter)
	layer, err := rootfs.CreateDiff(ctx, snapshot, snapshots, b.DiffService(), diff.WithMediaType(ocispec.MediaTypeImageLayer))
	if err != nil {
		return Image{}, err
	}
	next := base
	next.OS, next.Architecture, next.History = "linux", runtime.GOARCH, nil
	next.Layers = append(slices.Clip(base.Layers), layer)
	next.RootFS = ocispec.RootFS{Type: "layers", DiffIDs: append(slices.Clip(base.RootFS.DiffIDs), layer.Digest)}
	if err := snapshots.Commit(ctx, next.Snapshot(), snapshot); err != nil && !errdefs.IsAlreadyExists(err) {
		return Image{}, err
	}
	config, err := store(ctx, b, ocispec.MediaTypeImageConfig, next.Image, map[string]string{"containerd.io/gc.ref.snapshot." + b.Snapshotter: next.Snapshot()})
	if err != nil {
		return Image{}, err
	}
	references := map[string]string{"containerd.io/gc.ref.content.config": config.Digest.String()}
	for i, l := range next.Layers {
		references[fmt.Sprint("containerd.io/gc.ref.content.l.", i)] = l.Digest.String()
	}
	manifest, err := store(ctx, b, ocispec.MediaTypeImageManifest,
		ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest, Config: config, Layers: next.Layers}, references)
	if err != nil {
		return Image{}, err
	}
	record := images.Image{Name: name, Target: manifest, Labels: labels()}
	if _, err = b.ImageService().Create(ctx, record); errdefs.IsAlreadyExists(err) {
		_, err = b.ImageService().Update(ctx, record)
	}
	return next, err
}

func store[T ocispec.Image | ocispec.Manifest](ctx context.Context, b *Builder, mediaType string, value T, references map[string]string) (ocispec.Descriptor, error) {
	data, err := json.Marshal(value)
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	if err == nil {
		err = content.WriteBlob(ctx, b.ContentStore(), blob.Digest.String(), bytes.NewReader(data), blob, content.WithLabels(references))
	}
	return blob, err
}
