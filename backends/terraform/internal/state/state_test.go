package state

import (
	"errors"
	"strings"
	"testing"
)

func TestAddress(t *testing.T) {
	a := Address("module.bootstrap").Key("b") + ".module.groups.aws_rule.this"
	if a.Type() != "aws_rule" || a.Name() != "b" || !a.Bootstrap() {
		t.Errorf("%s has type %q and name %q", a, a.Type(), a.Name())
	}
	const key = `from 10.0.0.0/16 ["x"].y`
	if a = a.Key(key); a.Type() != "aws_rule" || a.Name() != key {
		t.Errorf("%s has type %q and name %q", a, a.Type(), a.Name())
	}
	if a = `module.bootstrap_nat["n"].aws_eip.this[0]`; a.Bootstrap() || a.Name() != "n" {
		t.Errorf("%s counts as bootstrap, or has the name %q", a, a.Name())
	}
}

func TestQuoteKeepsTextText(t *testing.T) {
	if got, want := Quote("${a} %{b} $5 \"\\\n\x01é"), `"$${a} %%{b} $5 \"\\\n\u0001é"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWithoutKeepsWhatItDoesNotUnderstand(t *testing.T) {
	s, err := Parse([]byte(`{"version": 4, "serial": 1, "lineage": "l", "outputs": {"o": {}}, "resources": [
		{"mode": "managed", "type": "t", "name": "n", "provider": "p", "instances": [
			{"index_key": "a", "status": "tainted"}, {"index_key": "b", "private": "kept", "attributes": {"n": 9007199254740993}}]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	content, _ := s.Without(func(i Instance) bool { return i.Tainted })
	for _, want := range []string{`"serial": 2`, `"lineage": "l"`, `"o": {}`, `"provider": "p"`, `"private": "kept"`, "9007199254740993"} {
		if !strings.Contains(string(content), want) {
			t.Errorf("%s is missing from\n%s", want, content)
		}
	}
	if next, _ := Parse(content); len(next.Instances) != 1 || next.Instances[0].Address != `t.n["b"]` {
		t.Errorf("what is left is %v", next.Instances)
	}
	if content, _ = s.Without(func(Instance) bool { return true }); !strings.Contains(string(content), `"outputs": {},`+"\n"+`  "resources": []`) {
		t.Errorf("the emptied state is\n%s", content)
	}
}

func TestANewerFormatIsNotDamage(t *testing.T) {
	if _, err := Parse([]byte(`{"version": 5}`)); err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
