package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

// A Tab is headless Chromium, in which no name resolves. An exception in its page fails the test.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// Chromium starts a browser with a new profile.
func Chromium(t testing.TB) *Tab { return startChromium(t, "") }

// ChromiumVia starts one for a lab on loopback, in which names under example.com lead to a node. It takes any certificate.
func ChromiumVia(t testing.TB, n *Node) *Tab {
	return startChromium(t, "MAP *.example.com "+n.Machine.Addr(localHTTPSPort)+", ", chromedp.IgnoreCertErrors)
}

func startChromium(t testing.TB, hostRules string, more ...chromedp.ExecAllocatorOption) *Tab {
	Slow(t)
	Need(t, "chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"),
		chromedp.Flag("host-resolver-rules", hostRules+"MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true))
	browser, cancel := chromedp.NewExecAllocator(context.Background(), append(options, more...)...)
	t.Cleanup(cancel)
	return openTab(t, browser, chromedp.WithErrorf(func(string, ...any) {}))
}

// NewTab opens another tab of the same browser.
func (b *Tab) NewTab() *Tab { return openTab(b.t, b.ctx) }

func openTab(t testing.TB, parent context.Context, options ...chromedp.ContextOption) *Tab {
	ctx, cancel := chromedp.NewContext(parent, options...)
	t.Cleanup(cancel)
	Check(t, chromedp.Listen(ctx, func(event any) {
		if thrown, ok := event.(*runtime.EventExceptionThrown); ok && ctx.Err() == nil {
			t.Errorf("the page threw: %v", thrown.ExceptionDetails.Exception.Description)
		}
	}))
	tab := &Tab{t: t, ctx: ctx}
	tab.Look(1280, "light")
	return tab
}

// BringToFront has the tab be the one that is seen.
func (b *Tab) BringToFront() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, page.BringToFront, cdp.Empty{})
	Check(b.t, err)
}

// Do runs actions.
func (b *Tab) Do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	runIn(b, chromedp.Steps(actions...))
}

func runIn[T any](b *Tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	Check(b.t, err)
	return value
}

// Look sets the width and the colour scheme.
func (b *Tab) Look(width int64, scheme string) {
	b.t.Helper()
	b.Do(chromedp.EmulateViewport(width, 800))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	Check(b.t, err)
}

// Eval returns the value of an expression, or of the promise that it gives.
func (b *Tab) Eval(expression string) any {
	b.t.Helper()
	return runIn(b, chromedp.Evaluate[any](expression, chromedp.EvalAwaitPromise))
}

// Await waits until the elements that a selector finds have every part in their text.
func (b *Tab) Await(selector string, parts ...string) {
	b.t.Helper()
	Await(b.t, func() error { return Has(b.Text(selector), parts...) })
}

// Text returns that of the elements that a selector finds.
func (b *Tab) Text(selector string) string {
	b.t.Helper()
	return fmt.Sprint(b.Eval(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent).join("\n")`, selector)))
}

// AwaitTrue waits until an expression is.
func (b *Tab) AwaitTrue(expression string) {
	b.t.Helper()
	Await(b.t, func() error { return Same(expression, b.Eval(expression), true) })
}

// Click waits for an element, and clicks it.
func (b *Tab) Click(selector string) {
	b.t.Helper()
	b.AwaitTrue(fmt.Sprintf(`(e => (e?.click(), !!e))(document.querySelector(%q))`, selector))
}

// Type replaces what a field has, key by key.
func (b *Tab) Type(selector, text string) {
	b.t.Helper()
	b.AwaitTrue(fmt.Sprintf(`(e => (e?.select(), e?.focus(), !!e && document.activeElement === e))(document.querySelector(%q))`, selector))
	b.Do(chromedp.KeyEvent("\b" + text))
}

// Press reaches an element with the Tab key, and presses Enter on it.
func (b *Tab) Press(selector string) {
	b.t.Helper()
	Await(b.t, func() error {
		b.Do(chromedp.KeyEvent("\t"))
		return Same("the focus being on "+selector, b.Eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)), true)
	})
	b.Do(chromedp.KeyEvent("\r"))
}

// Survey checks that the page fits a desk and a phone. With $MCP_SCREENSHOTS it saves pictures in that folder.
func (b *Tab) Survey(name string) {
	b.t.Helper()
	for _, look := range []struct {
		width  int64
		scheme string
	}{{390, "dark"}, {390, "light"}, {1280, "dark"}, {1280, "light"}} {
		b.Look(look.width, look.scheme)
		b.Eval("new Promise(drawn => setTimeout(() => requestAnimationFrame(drawn), 50))")
		Equal(b.t, fmt.Sprintf("%s fitting %d pixels", name, look.width), b.Eval("document.documentElement.scrollWidth <= innerWidth"), true)
		if dir := os.Getenv("MCP_SCREENSHOTS"); dir != "" {
			picture := runIn(b, chromedp.FullScreenshot(100))
			Check(b.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, look.width, look.scheme)), picture, 0o644))
		}
	}
}
