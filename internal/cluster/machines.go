package cluster

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"provisioner/internal/document"
	"provisioner/internal/installconfig"
)

const (
	machineGroup = "machine.openshift.io/"
	clusterLabel = machineGroup + "cluster-api-cluster"
	roleLabel    = machineGroup + "cluster-api-machine-role"
	// masterFiles is how the names of the control plane's manifests begin.
	masterFiles = "openshift/99_openshift-cluster-api_master-machines"
)

type (
	passed  = document.Passed
	refused = document.Refused
)

// machine is a Machine or MachineSet in bootstrap.ign.
type machine struct {
	source   *document.Document
	name     string
	role     string
	replicas int
	specKeys []string
}

// objects returns bootstrap.ign's objects of a kind, and keeps them for their problems.
func (b *builder) objects(kind string) []*document.Document {
	objects, problems := b.assets.Objects(kind)
	b.problems = append(b.problems, problems...)
	objects = slices.DeleteFunc(objects, func(d *document.Document) bool {
		group, _, _ := strings.Cut(d.Text("apiVersion"), "/")
		return group+"/" != machineGroup && group != "config.openshift.io"
	})
	b.manifests = append(b.manifests, objects...)
	return objects
}

func (b *builder) readMachines() {
	for _, source := range b.objects("Machine") {
		m := newMachine(source, "spec", "providerSpec", "value")
		// Without the label, the file's name tells.
		role := source.Text("metadata", "labels", roleLabel)
		if role == master || role == "" && strings.Contains(source.File, masterFiles) {
			b.addMaster(m)
		} else {
			b.workers = append(b.workers, m)
		}
	}
	for _, source := range b.objects("MachineSet") {
		m := newMachine(source, "spec", "template", "spec", "providerSpec", "value")
		source.Decode(&m.replicas, "spec", "replicas")
		if m.replicas < 0 {
			source.Errorf("spec.replicas", "it cannot be negative")
		}
		b.workers = append(b.workers, m)
	}
	b.findDamagedMachines()
}

func newMachine(source *document.Document, specKeys ...string) machine {
	return machine{source: source, name: source.Text("metadata", "name"), role: worker, replicas: 1, specKeys: specKeys}
}

func (b *builder) addMaster(m machine) {
	m.role = master
	switch {
	case len(validation.IsDNS1123Subdomain(m.name)) > 0:
		m.source.Errorf("metadata.name", "%.60q is not a machine's name", m.name)
	case strings.HasPrefix(m.name, b.name("bootstrap")):
		m.source.Errorf("metadata.name", "whatever is named %s is deleted once bootstrap is complete", b.name("bootstrap"))
	case slices.ContainsFunc(b.masters, func(other machine) bool { return other.name == m.name }):
		m.source.Errorf("metadata.name", "there is another Machine named %s", m.name)
	}
	b.masters = append(b.masters, m)
}

// findDamagedMachines keeps a file that was cut short from costing the cluster a machine.
func (b *builder) findDamagedMachines() {
	for _, name := range slices.Sorted(maps.Keys(b.assets.Files)) {
		if !strings.HasPrefix(name, masterFiles) {
			continue
		}
		place := b.assets.Place(name)
		if !slices.ContainsFunc(b.masters, func(m machine) bool { return m.source.File == place }) &&
			!slices.ContainsFunc(b.problems, func(p document.Problem) bool { return p.File == place }) {
			b.problems = append(b.problems, document.Problem{File: place, Severity: document.Error, Message: "it holds no control-plane Machine"})
		}
	}
}

// decoded is a machine with its providerSpec.
type decoded[Spec any] struct {
	machine
	spec Spec
}

// decodeMachines reads every providerSpec. The cluster makes its workers itself,
// so only a control-plane machine is held to what is built here.
func decodeMachines[Spec any](b *builder) (all []decoded[Spec]) {
	for _, m := range slices.Concat(b.masters, b.workers) {
		var spec Spec
		m.source.Decode(&spec, m.specKeys...)
		all = append(all, decoded[Spec]{m, spec})
	}
	for _, m := range b.masters {
		for _, field := range m.source.Refused {
			m.source.Errorf(field.Path, "%s", installconfig.Refusal(field.Reason))
		}
		for _, field := range m.source.Unknown {
			if !field.Empty {
				m.source.Report(document.Unknown, field.Path, installconfig.UnknownField)
			}
		}
	}
	return all
}

func (m machine) path(field string) string { return strings.Join(m.specKeys, ".") + "." + field }

func (m machine) errorf(field, format string, args ...any) {
	m.source.Errorf(m.path(field), format, args...)
}

// require reports a field that a control-plane machine cannot be built without.
func (m machine) require(field, value string) {
	if value == "" && m.role == master {
		m.errorf(field, "it is required")
	}
}

// refuse reports what a control-plane machine asks for and is not built.
func (m machine) refuse(field, what string) {
	if m.role == master {
		m.errorf(field, "%s", installconfig.Refusal(what))
	}
}

// notBuilt reports a look-up of something that is not in the description. In an
// existing network a worker may well find it, among the user's own resources.
func (m machine) notBuilt(field, what string, existingNetwork bool) {
	if m.role == worker && existingNetwork {
		m.source.Warnf(m.path(field), "it looks up %s, which is not built and must exist already", what)
		return
	}
	m.errorf(field, "it looks up %s, which is not built for this cluster", what)
}
