package master

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metacircular/mcp/subjects"
)

// conditions returns what is wrong with the masters, the repositories, and the certificates that only an operator can renew.
func (p *parts) conditions() (found []subjects.Alert) {
	s := p.server
	if u, name := s.usage(), fmt.Sprint("master ", s.cfg.member().Number); u.DiskLow() {
		found = append(found, subjects.Alert{
			Name:    subjects.AlertDiskLow,
			Subject: name,
			Message: fmt.Sprintf("the disk of %s has %d MiB free", name, u.DiskFree>>20),
		})
	}
	for _, number := range p.masters.Silent() {
		name := fmt.Sprint("master ", number)
		found = append(found, subjects.Alert{
			Name:    subjects.AlertMasterDown,
			Subject: name,
			Message: name + " is down; if another fails, nothing can be changed",
		})
	}
	for _, c := range p.issuer.Unrenewed() {
		if c.Problem != "" {
			found = append(found, subjects.Alert{
				Name:    subjects.AlertCertificate,
				Subject: c.Name,
				Message: "the certificate of " + c.Name + ": " + c.Problem,
			})
		}
	}
	if problem := p.records.Problem(); problem != "" {
		found = append(found, subjects.Alert{Name: subjects.AlertCertificate, Subject: "public DNS", Message: problem})
	}
	return append(found, p.offsite.Conditions()...)
}

func (p *parts) checkStore(context.Context, subjects.Empty) (subjects.StoreHealth, error) {
	health, err := p.store.Check()
	health.Time, health.Version, health.Disk = time.Now().UTC(), p.server.cfg.Version, p.server.usage()
	return health, err
}

func (s *server) health() error {
	switch hub := s.started.Load(); {
	case hub == nil || s.cfg.alone() && s.leading.Load() == nil:
		return errors.New("the master is starting")
	case !s.cfg.alone() && !hub.InQuorum():
		return errors.New("this master is not in step with a majority")
	}
	return s.room()
}
