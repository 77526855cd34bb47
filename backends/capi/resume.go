package capi

import (
	"context"
	"slices"

	"provisioner/internal/kube"
)

// resume makes an earlier run's objects fit to act on, and starts the controllers.
func (b *Backend) resume(ctx context.Context, earlier records) error {
	manifests, err := b.platform.Render()
	if err != nil {
		return err
	}
	// Credentials and the signed URL may have expired since.
	if err := b.applyAll(ctx, b.secrets(manifests)); err != nil {
		return err
	}
	bootstrap := named(earlier.infraMachines, b.bootstrapName())
	if bootstrap != nil && !launched(bootstrap) {
		if err := b.stageBootstrap(ctx); err != nil {
			return err
		}
	}
	unfinished := slices.DeleteFunc(earlier.infrastructure(), func(o *Object) bool {
		return len(problemsOf(o)) == 0 && provisioned(o) && (o == earlier.infraCluster || b.finished(o))
	})
	for _, o := range unfinished {
		if err := b.forgetProblems(ctx, o); err != nil {
			return err
		}
	}
	if err := b.startControllers(ctx); err != nil {
		return err
	}
	for _, o := range unfinished {
		annotations := kube.Fields{pausedAnnotation: nil, nudgeAnnotation: now()}
		if err := b.client.Patch(ctx, o, kube.Fields{"metadata": kube.Fields{"annotations": annotations}}); err != nil {
			return err
		}
	}
	if machine := named(earlier.machines, b.bootstrapName()); machine != nil && machine.GetDeletionTimestamp() != nil {
		return b.deleteBootstrap(ctx)
	}
	return nil
}

// forgetProblems clears what an earlier run failed on, so that only an error
// which the provider meets again can end this one.
func (b *Backend) forgetProblems(ctx context.Context, o *Object) error {
	if len(problemsOf(o)) == 0 {
		return nil
	}
	conditions := slices.DeleteFunc(kube.Items(o.Object, "status", "conditions"), isProblem)
	return b.client.Patch(ctx, o, kube.Fields{"status": kube.Fields{"conditions": conditions, "failureMessage": nil, "failureReason": nil}}, "status")
}
