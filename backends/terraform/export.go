package terraform

import (
	"context"
	"maps"

	"provisioner/internal/cloud"
)

// Export returns the module and its variables by relative path, for a job with
// a resolved description.
//
// Without secrets it changes nothing, and the module makes no bootstrap machine.
// With them it stores bootstrap.ign in the cloud, as well as any missing image.
func Export(ctx context.Context, job cloud.Job, m Module, secrets bool) (_ map[string][]byte, err error) {
	var userData []byte
	if secrets {
		if err := job.Cloud.Prepare(ctx, job.Description); err != nil {
			return nil, err
		}
		if userData, err = job.Cloud.StageBootstrap(ctx, job.Description, job.Assets.BootstrapIgnition); err != nil {
			return nil, err
		}
	}
	exported, err := moduleFiles(m, job.Identity, wholeModule)
	if err != nil {
		return nil, err
	}
	variables, err := variableFiles(m, job.Description, job.Assets.MasterIgnition, userData)
	maps.Copy(exported, variables)
	return exported, err
}
