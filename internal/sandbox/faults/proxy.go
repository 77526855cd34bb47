// Package faults stands between a client and a cloud, records the calls, and
// makes chosen ones go wrong.
package faults

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// keptBody is enough for any call's parameters. Uploads stream past it.
const keptBody = 128 << 10

// Call is one request to the cloud.
type Call struct {
	Time time.Time
	// Service and Action are the cloud's names, such as ec2 and CreateVpc.
	Service, Action string
	Mutating        bool
	// Claim marks a rewrite of a cluster's record. It is not Mutating, since a
	// command makes one every few seconds, whatever else it does.
	Claim bool
	// Mutation counts mutating calls from 1. It is 0 for the others.
	Mutation int
	Method   string
	// URL is the path and query, and Body the start of the request's body.
	URL, Body string
	// Status is 0 while the call is under way and if it got no reply.
	Status int
}

// Dialect is what the proxy must know of a cloud's protocol.
type Dialect interface {
	// Describe fills in the call's Service, Action, Mutating and Claim.
	Describe(r *http.Request, call *Call)
	// Refuse writes an error reply as the cloud would.
	Refuse(w http.ResponseWriter, call Call, status int, code string)
	// Throttle writes the cloud's reply to a client that calls too often.
	Throttle(w http.ResponseWriter, call Call)
}

// Proxy keeps one record and one set of faults for any number of endpoints.
type Proxy struct {
	dialect Dialect

	mu        sync.Mutex
	calls     []Call
	mutations int
	rules     []*rule
}

type rule struct {
	matches []Match
	fault   Fault
}

// New returns a proxy that so far only records.
func New(dialect Dialect) *Proxy { return &Proxy{dialect: dialect} }

// Inject applies a fault to the calls that pass every match, tried in order,
// until remove is called. Faults that apply to one call nest, the oldest outermost.
func (p *Proxy) Inject(fault Fault, matches ...Match) (remove func()) {
	added := &rule{matches, fault}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, added)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.rules = slices.DeleteFunc(p.rules, func(r *rule) bool { return r == added })
	}
}

// Calls returns every call so far, in order of arrival.
func (p *Proxy) Calls() []Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

// Mutations returns how many mutating calls have arrived.
func (p *Proxy) Mutations() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mutations
}

// MutationsAfter returns the mutating calls that followed the first n.
func (p *Proxy) MutationsAfter(n int) []Call {
	return slices.DeleteFunc(p.Calls(), func(c Call) bool { return c.Mutation <= n })
}

// Wrap puts the proxy in front of a cloud's endpoint, which is usually an
// httputil.ReverseProxy.
func (p *Proxy) Wrap(cloud http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start, err := io.ReadAll(io.LimitReader(r.Body, keptBody))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(start), r.Body), r.Body}

		call := Call{Time: time.Now(), Method: r.Method, URL: r.URL.RequestURI(), Body: string(start)}
		p.dialect.Describe(r, &call)
		index, faults := p.admit(&call)
		reply := &statusWriter{ResponseWriter: w}
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.calls[index].Status = reply.status
		}()
		(&Exchange{Call: call, Writer: reply, Request: r, dialect: p.dialect, cloud: cloud, faults: faults}).Forward()
	})
}

func (p *Proxy) admit(call *Call) (index int, faults []Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if call.Mutating {
		p.mutations++
		call.Mutation = p.mutations
	}
	p.calls = append(p.calls, *call)
	for _, r := range p.rules {
		if !slices.ContainsFunc(r.matches, func(match Match) bool { return !match(*call) }) {
			faults = append(faults, r.fault)
		}
	}
	return len(p.calls) - 1, faults
}

// Exchange is a call in the hands of a fault, which may replace Writer.
type Exchange struct {
	Call    Call
	Writer  http.ResponseWriter
	Request *http.Request

	dialect Dialect
	cloud   http.Handler
	faults  []Fault
}

// Forward passes the call on, to the next fault or to the cloud.
func (x *Exchange) Forward() {
	if len(x.faults) > 0 {
		next := x.faults[0]
		x.faults = x.faults[1:]
		next(x)
		return
	}
	// A cloud finishes a call even if its client has died.
	x.cloud.ServeHTTP(x.Writer, x.Request.WithContext(context.WithoutCancel(x.Request.Context())))
}

type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Write(data []byte) (int, error) {
	if w.status < http.StatusOK {
		w.status = http.StatusOK
	}
	return w.ResponseWriter.Write(data)
}
