package operation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

func TestTurnsAreGivenInTheOrderOfAsking(t *testing.T) {
	tests := []struct {
		name   string
		giveUp string
		want   string
	}{
		{name: "all wait", want: "abcdefgh"},
		{name: "the next gives up", giveUp: "a", want: "bcdefgh"},
		{name: "some further back give up", giveUp: "dh", want: "abcefg"},
		{name: "all give up", giveUp: "abcdefgh"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var turns Turns
				endFirst, _ := turns.TryTake("notes")
				impatient, giveUp := context.WithCancel(t.Context())
				var served []string
				for _, who := range strings.Split("abcdefgh", "") {
					ctx := t.Context()
					if strings.Contains(tt.giveUp, who) {
						ctx = impatient
					}
					go func() {
						release, err := turns.Take(ctx, "notes")
						if errors.Is(err, ErrStopping) {
							return
						}
						served = append(served, who)
						release()
					}()
					synctest.Wait()
				}
				giveUp()
				synctest.Wait()
				if len(served) > 0 {
					t.Fatalf("%v had a turn before the first had ended", served)
				}

				endFirst()
				synctest.Wait()
				if !slices.Equal(served, strings.Split(tt.want, "")) {
					t.Errorf("served %v, want %s", served, tt.want)
				}
				if _, free := turns.TryTake("notes"); !free {
					t.Error("the turn is not free at the end")
				}
			})
		})
	}
}

func TestTryTakeGetsOnlyAFreeTurn(t *testing.T) {
	var turns Turns
	for _, step := range []struct {
		name string
		want bool
	}{{"notes", true}, {"notes", false}, {"blog", true}} {
		if _, got := turns.TryTake(step.name); got != step.want {
			t.Errorf("TryTake(%q) = %v, want %v", step.name, got, step.want)
		}
	}
}
