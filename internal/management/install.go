package management

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"provisioner/internal/kube"
	"provisioner/internal/parallel"
	"provisioner/internal/process"
	"provisioner/internal/progress"
)

const (
	providerLabel    = "provisioner/provider"
	digestAnnotation = "provisioner/digest"
	installTimeout   = 3 * time.Minute
	pollInterval     = 40 * time.Millisecond
)

// Install brings providers into service, and returns once objects of their kinds
// can be made. It is safe to repeat, to interrupt and to run twice at once.
func (p *Plane) Install(ctx context.Context, providers ...Provider) error {
	var names []string
	for _, provider := range providers {
		if err := ValidateName(provider.Name); err != nil {
			return err
		}
		names = append(names, provider.Name)
	}
	// In one order, or two installs could each wait for a provider of the other.
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		defer p.takeTurn(name)()
	}
	// One provider's controller may watch another's kinds.
	var served sync.WaitGroup
	served.Add(len(providers))
	return parallel.Each(ctx, len(providers), providers, func(ctx context.Context, provider Provider) error {
		done := sync.OnceFunc(served.Done)
		defer done()
		return p.installOne(ctx, provider, func() {
			done()
			served.Wait()
		})
	})
}

func (p *Plane) installOne(ctx context.Context, provider Provider, awaitOthers func()) error {
	p.config.Secrets.Add(provider.Secrets...)
	ctx, unbind := p.Bind(ctx)
	defer unbind()
	ctx, cancel := context.WithTimeoutCause(ctx, installTimeout, fmt.Errorf("not done in %s", installTimeout))
	defer cancel()
	wait := progress.StartWait(p.config.Log, "the provider "+provider.Name)
	defer wait.End()

	err := p.Err()
	for attempt := 1; err == nil || process.LostPort(err) && attempt <= portAttempts; attempt++ {
		if err = p.install(ctx, provider, awaitOthers); err == nil {
			return nil
		}
	}
	return fmt.Errorf("install the provider %s: %w", provider.Name, err)
}

// install's order is what makes it safe: a controller exits if its kinds are
// missing, and a webhook configuration bars writes until its server answers.
func (p *Plane) install(ctx context.Context, provider Provider, awaitOthers func()) error {
	parts, err := parseComponents(provider)
	if err != nil {
		return err
	}
	if err := p.checkOwnership(provider.Name, parts.crds); err != nil {
		return err
	}
	c := p.running()[provider.Name]
	start := c == nil || !reflect.DeepEqual(c.provider, provider)
	if start {
		p.stopController(provider.Name)
		if c, err = p.newController(provider, parts); err != nil {
			return err
		}
	}
	for _, client := range parts.webhookClients() {
		client["url"] = loopbackURL(c.webhookPort) + kube.String(client, "service", "path")
		client["caBundle"] = base64.StdEncoding.EncodeToString(p.authority.certificate)
		delete(client, "service")
	}

	for _, o := range slices.Concat(parts.namespaces, parts.settings) {
		if err := p.Client.Apply(ctx, o); err != nil {
			return err
		}
	}
	if err := parallel.Each(ctx, len(parts.crds), parts.crds, func(ctx context.Context, crd *kube.Object) error { return p.establish(ctx, provider.Name, crd) }); err != nil {
		return err
	}
	awaitOthers()
	if start {
		if err := p.run(ctx, c); err != nil {
			return err
		}
		p.mu.Lock()
		p.controllers[provider.Name] = c
		p.mu.Unlock()
	}
	for _, configuration := range parts.webhooks {
		// Providers' own names for these often collide.
		configuration.SetName(provider.Name + "-" + configuration.GetName())
		if err := p.put(ctx, provider.Name, configuration); err != nil {
			return err
		}
	}
	if err := p.deleteWebhooks(ctx, providerLabel+"="+provider.Name, parts.webhooks); err != nil {
		return err
	}
	return parallel.Each(ctx, len(parts.crds), parts.crds, p.awaitCreatable)
}

// checkOwnership keeps one provider from taking over another's kinds.
func (p *Plane) checkOwnership(name string, crds []*kube.Object) error {
	for other, c := range p.running() {
		if other == name {
			continue
		}
		for _, crd := range crds {
			if slices.Contains(c.crds, crd.GetName()) {
				return fmt.Errorf("%s belongs to the provider %s; remove that one first", kube.Name(crd), other)
			}
		}
	}
	return nil
}

// put writes an object unless the same is there, since any change to a CRD
// breaks the watches on its objects.
func (p *Plane) put(ctx context.Context, owner string, o *kube.Object) error {
	o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{providerLabel: owner}))
	text, err := o.MarshalJSON()
	if err != nil {
		return err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(text))
	o.SetAnnotations(labels.Merge(o.GetAnnotations(), labels.Set{digestAnnotation: digest}))
	return p.Client.Replace(ctx, o, func(stored *kube.Object) (bool, error) {
		return stored.GetAnnotations()[digestAnnotation] != digest, nil
	})
}

// establish waits on discovery, which lists a kind only once it is established
// and is where a controller looks for it.
func (p *Plane) establish(ctx context.Context, owner string, crd *kube.Object) error {
	if err := p.put(ctx, owner, crd); err != nil {
		return err
	}
	resource, _ := storedResource(crd)
	return poll(ctx, kube.Name(crd)+" is not established", func() error {
		text, err := p.Client.Raw(ctx, "/apis/"+resource.GroupVersion().String())
		if err != nil {
			return err
		}
		var served metav1.APIResourceList
		if err := json.Unmarshal(text, &served); err != nil {
			return err
		}
		if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
			return errors.New("discovery does not list it")
		}
		return nil
	})
}

// awaitCreatable tries an empty object as a dry run. Even a refusal shows that
// the kind is served and that its webhooks were reached.
func (p *Plane) awaitCreatable(ctx context.Context, crd *kube.Object) error {
	resource, kind := storedResource(crd)
	namespace := ""
	if kube.String(crd.Object, "spec", "scope") == "Namespaced" {
		namespace = metav1.NamespaceDefault
	}
	probe := kube.Ref(kind, namespace, "provisioner-probe")
	return poll(ctx, "no "+kind.Kind+" can be made", func() error {
		_, err := p.Client.Resource(resource).Namespace(namespace).Apply(ctx, probe.GetName(), probe, kube.DryRunOptions())
		if err == nil || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || deniedByWebhook(err) {
			return nil
		}
		return err
	})
}

func deniedByWebhook(err error) bool {
	return strings.Contains(err.Error(), "denied the request")
}

// deleteWebhooks removes the configurations that a selector finds, but for keep.
func (p *Plane) deleteWebhooks(ctx context.Context, selector string, keep []*kube.Object) error {
	for _, kind := range webhookKinds {
		stored, err := p.Client.List(ctx, kind, "", selector)
		if err != nil {
			return err
		}
		for _, o := range stored {
			if slices.ContainsFunc(keep, func(kept *kube.Object) bool { return kube.Name(kept) == kube.Name(o) }) {
				continue
			}
			if err := p.Client.Delete(ctx, o); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeTurn keeps changes to one provider apart, and leaves the others free.
func (p *Plane) takeTurn(name string) (release func()) {
	p.mu.Lock()
	if p.turns[name] == nil {
		p.turns[name] = &sync.Mutex{}
	}
	turn := p.turns[name]
	p.mu.Unlock()
	turn.Lock()
	return turn.Unlock
}

func (p *Plane) running() map[string]*controller {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.controllers)
}

func (p *Plane) stopController(name string) {
	if c := p.running()[name]; c != nil {
		c.stop()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.controllers, name)
	}
}

func poll(ctx context.Context, failure string, check func() error) error {
	var last error
	for pause := pollInterval; ; pause = min(pause+pollInterval/4, time.Second) {
		err := check()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s: %w; last seen: %s", failure, context.Cause(ctx), last.Error())
		case <-time.After(pause):
		}
	}
}
