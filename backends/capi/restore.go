package capi

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"

	"provisioner/internal/kube"
)

// restoreAnnotation holds a Restorer's record, where any machine finds it.
const restoreAnnotation = "provisioner/restore"

// recordOriginals annotates the provider's cluster before it is made. The
// provider on a plane of our own is told to leave others' resources alone.
func (b *Backend) recordOriginals(ctx context.Context, infraCluster *Object) error {
	restorer, ok := b.platform.(Restorer)
	if !ok || !b.external() {
		return nil
	}
	record, err := restorer.RecordOriginals(ctx)
	if record != "" {
		infraCluster.SetAnnotations(labels.Merge(infraCluster.GetAnnotations(), labels.Set{restoreAnnotation: record}))
	}
	return err
}

// restoreOriginals is for a provider that has let go. It drops the record, so
// that what the owners change later stays changed.
func (b *Backend) restoreOriginals(ctx context.Context, infraCluster *Object) error {
	restorer, ok := b.platform.(Restorer)
	if !ok || infraCluster == nil || infraCluster.GetAnnotations()[restoreAnnotation] == "" {
		return nil
	}
	if err := restorer.RestoreOriginals(ctx, infraCluster.GetAnnotations()[restoreAnnotation]); err != nil {
		// This must hold up neither a cluster that works nor its removal.
		b.job.Log.Warn(err.Error())
		return ctx.Err()
	}
	return b.client.Patch(ctx, infraCluster, kube.Fields{"metadata": kube.Fields{"annotations": kube.Fields{restoreAnnotation: nil}}})
}
