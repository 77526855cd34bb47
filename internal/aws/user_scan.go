package aws

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"provisioner/internal/parallel"
)

const (
	usersPerPage = 1000
	// taggingLag is how long a new user may still get its tags in a second call.
	// It is far more than the clock skew that AWS tolerates.
	taggingLag = time.Hour
)

// userScan is what a command has learnt of the account's IAM users. The cluster's
// credential operator makes some under names of its own, and no index has their tags.
type userScan struct {
	mu sync.Mutex
	// hasOurTag holds every user that need not be read again. It is nil before a scan.
	hasOurTag map[string]bool
	// final is set by a scan that began with no machine left to make more users.
	final  bool
	denied error
}

func (u *userScan) forget() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.hasOurTag, u.final, u.denied = nil, false, nil
}

// scannedUsers returns the users that have a tag of ours. It reads the account's
// users once, and those that are new since then once the machines are gone.
func (s *search) scannedUsers(ctx context.Context) (names []string, err error) {
	scan, machinesGone := &s.users, len(s.machines(s.ec2.instances.all())) == 0
	scan.mu.Lock()
	defer scan.mu.Unlock()
	hasOurTag := scan.hasOurTag
	switch {
	case scan.denied != nil:
	case hasOurTag == nil:
		hasOurTag, err = s.readAllUsers(ctx)
	case machinesGone && !scan.final:
		hasOurTag, err = s.readUsersBeyond(ctx, hasOurTag)
	}
	switch {
	case isDenied(err):
		scan.denied = concise(err)
	case err != nil:
		return nil, err
	default:
		scan.hasOurTag, scan.final = hasOurTag, machinesGone
	}
	if scan.denied != nil {
		s.cannotSee(kindUser, "a cluster with credentialsMode Mint makes some for itself: "+scan.denied.Error())
	}
	for name, tagged := range scan.hasOurTag {
		if tagged {
			names = append(names, name)
		}
	}
	return names, nil
}

// noteUser leaves out a user that may be about to get its tags.
func (o owner) noteUser(hasOurTag map[string]bool, name *string, created *time.Time, list []types.Tag) {
	standing := o.judge(fromIAM(list)).standing
	if standing != unclaimed || created == nil || time.Since(*created) > taggingLag {
		hasOurTag[text(name)] = standing >= shared
	}
}

func (s *search) readAllUsers(ctx context.Context) (map[string]bool, error) {
	pages := iam.NewGetAccountAuthorizationDetailsPaginator(s.IAM,
		&iam.GetAccountAuthorizationDetailsInput{Filter: []types.EntityType{types.EntityTypeUser}, MaxItems: new(int32(usersPerPage))})
	users, err := Collect(ctx, pages, func(p *iam.GetAccountAuthorizationDetailsOutput) []types.UserDetail { return p.UserDetailList })
	if isDenied(err) { // the permissions that openshift-install asks for allow only a call for each user
		return s.readUsersBeyond(ctx, nil)
	}
	hasOurTag := map[string]bool{}
	for _, user := range users {
		s.noteUser(hasOurTag, user.UserName, user.CreateDate, user.Tags)
	}
	return hasOurTag, err
}

// readUsersBeyond adds to the known users, with a call for each of the others.
func (s *search) readUsersBeyond(ctx context.Context, known map[string]bool) (map[string]bool, error) {
	users, err := Collect(ctx, iam.NewListUsersPaginator(s.IAM, &iam.ListUsersInput{MaxItems: new(int32(usersPerPage))}),
		func(p *iam.ListUsersOutput) []types.User { return p.Users })
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	hasOurTag := map[string]bool{}
	maps.Copy(hasOurTag, known)
	err = parallel.Each(ctx, parallelReads, users, func(ctx context.Context, user types.User) error {
		if _, read := known[text(user.UserName)]; read {
			return nil
		}
		var list []types.Tag
		out, err := s.IAM.GetUser(ctx, &iam.GetUserInput{UserName: user.UserName})
		if err == nil {
			list = out.User.Tags
		} else if !isDenied(err) { // a user that we may not read is not one that our credentials made
			return unlessGone(err)
		}
		mu.Lock()
		defer mu.Unlock()
		s.noteUser(hasOurTag, user.UserName, user.CreateDate, list)
		return nil
	})
	return hasOurTag, err
}
