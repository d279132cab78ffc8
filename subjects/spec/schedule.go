package spec

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // so that a zone which one machine accepts is known to every other

	"github.com/robfig/cron/v3"
)

// IsScheduled reports whether snapshots are taken unasked.
func (s Snapshot) IsScheduled() bool {
	return s.Method != MethodNone && (s.Interval != 0 || s.Schedule != "")
}

// Next returns when a scheduled snapshot is due that follows one at a time. A schedule is in this machine's time zone.
func (s Snapshot) Next(last time.Time) time.Time {
	if s.Schedule == "" {
		return last.Add(time.Duration(s.Interval))
	}
	return nextIn(must(parseSchedule(s.Schedule)), time.Local, last)
}

// IsDue reports whether it is time for a snapshot, given that of the last, which may be zero, and of the deploy.
// An interval begins with one, and a schedule waits for its time. A time that was missed is made up for, once.
func (s Snapshot) IsDue(last, deployed, now time.Time) bool {
	if last.IsZero() && s.Schedule != "" {
		last = deployed
	}
	return s.IsScheduled() && !now.Before(s.Next(last))
}

// IsOverdue reports whether two times for a snapshot have passed without one.
func (s Snapshot) IsOverdue(last, deployed, now time.Time) bool {
	if last.IsZero() {
		last = deployed
	}
	return s.IsScheduled() && now.After(s.Next(s.Next(last)))
}

// Next returns the first time of Auto after another, in this machine's time zone.
func (u Update) Next(after time.Time) time.Time {
	return nextIn(must(parseSchedule(u.Auto)), time.Local, after)
}

func normalSchedule(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	if strings.HasPrefix(text, "@") {
		return strings.ToLower(text)
	}
	return text
}

// Sunday is 7 as well as 0 in a crontab, and only 0 to the parser.
var rangeToSunday, sunday = regexp.MustCompile(`-7(,|$)`), regexp.MustCompile(`(^|,)7(,|$)`)

func parseSchedule(text string) (cron.Schedule, error) {
	const hint = `write five fields as in a crontab, such as "0 3 * * *", or "@daily", or "@every 6h"`
	if strings.Contains(text, "=") { // the parser's own way to name a time zone
		return nil, fmt.Errorf("%.70q is not a schedule; %s", text, hint)
	}
	fields := strings.Fields(text)
	if len(fields) == 5 {
		fields[4] = sunday.ReplaceAllString(rangeToSunday.ReplaceAllString(fields[4], "-6,0$1"), "${1}0$2")
	}
	schedule, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("%.70q is not a schedule (%.100v); %s", text, err, hint)
	}
	if every, ok := strings.CutPrefix(text, "@every "); ok && must(time.ParseDuration(every)) < time.Second {
		return nil, fmt.Errorf("%.70q is more often than each second", text)
	}
	if schedule.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, fmt.Errorf("%.70q names a day that never comes", text)
	}
	return schedule, nil
}

// nextIn returns a schedule's first time after another, on the clocks of a zone. When the clocks change it does as cron does:
// a time that they skip comes as they jump, and one that they repeat comes once. What runs in every hour goes on as usual.
func nextIn(schedule cron.Schedule, zone *time.Location, after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	fields, ok := schedule.(*cron.SpecSchedule)
	if !ok || fields.Hour&everyHour == everyHour {
		return schedule.Next(after.In(zone))
	}
	for reading := clockReading(after.In(zone)); ; {
		reading = schedule.Next(reading)
		if reading.IsZero() { // the library looks five years ahead, and a 29 February can be eight away
			return after.AddDate(5, 0, 0)
		}
		if t := firstMomentAt(reading, zone); t.After(after) {
			return t
		}
	}
}

// clockReading returns what a clock shows at a time, as a time in UTC, where no hour is skipped or repeated.
func clockReading(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// firstMomentAt returns when a zone's clocks first reach a reading.
func firstMomentAt(reading time.Time, zone *time.Location) time.Time {
	t := time.Date(reading.Year(), reading.Month(), reading.Day(), reading.Hour(), reading.Minute(), 0, 0, zone)
	start, end := t.ZoneBounds()
	switch shown := clockReading(t); {
	case shown.After(reading):
		return start
	case shown.Before(reading):
		return end
	}
	_, offsetBefore := start.Add(-time.Second).In(zone).Zone()
	if earlier := reading.Add(-time.Duration(offsetBefore) * time.Second); earlier.Before(start) {
		return earlier.In(zone)
	}
	return t
}
