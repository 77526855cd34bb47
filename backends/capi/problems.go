package capi

import (
	"regexp"
	"slices"
	"strings"

	"provisioner/internal/kube"
)

var (
	// A summary condition's message counts steps and says nothing of its own.
	stepCounter = regexp.MustCompile(`^\d+ of \d+ completed$`)
	// These differ between tries of the same failing request.
	requestID = regexp.MustCompile(`RequestID: [^,]*, |\breq-[0-9a-f-]{36}`)
)

// balancerStarting is no error: it is how each of the AWS provider's waits for a
// load balancer ends, which management.AWS keeps short, before the next begins.
const balancerStarting = "exceeded max wait time for LoadBalancerAvailable waiter"

// problem is something that a provider says about one of its objects.
type problem struct {
	object, message string
	// final is set where the provider itself has given up.
	final bool
}

func (p problem) String() string { return p.object + ": " + p.message }

// key is the same for repeats of a problem.
func (p problem) key() string { return requestID.ReplaceAllString(p.String(), "") }

func problemsOf(o *Object) []problem {
	var problems []problem
	if message := kube.String(o.Object, "status", "failureMessage"); message != "" {
		problems = append(problems, problem{kube.Name(o), message, true})
	}
	for _, condition := range kube.Items(o.Object, "status", "conditions") {
		if isProblem(condition) {
			problems = append(problems, problem{object: kube.Name(o), message: kube.String(condition, "message")})
		}
	}
	return problems
}

func isProblem(condition kube.Fields) bool {
	message := kube.String(condition, "message")
	return kube.String(condition, "status") != "True" && kube.String(condition, "severity") != "Info" &&
		message != "" && !stepCounter.MatchString(message) && !strings.HasPrefix(kube.String(condition, "reason"), "Waiting")
}

// describeWait says how far a provider's object, which may be nil, has come.
func describeWait(o *Object) string {
	if o == nil || len(kube.Items(o.Object, "status", "conditions")) == 0 {
		return "the provider has not taken it up"
	}
	if slices.ContainsFunc(problemsOf(o), func(p problem) bool { return p.message == balancerStarting }) {
		return "a load balancer is starting"
	}
	for _, condition := range kube.Items(o.Object, "status", "conditions") {
		if kube.String(condition, "status") == "False" && kube.String(condition, "type") != "Paused" {
			return "the provider is at " + kube.String(condition, "reason")
		}
	}
	return "the provider is at work"
}
