package subjects

import "github.com/metacircular/mcp/subjects/spec"

var (
	// Exec opens a stream to a command beside an instance.
	Exec = Call[ExecRequest, Opened]{Scope: ScopeAPI, Verb: "exec"}
	// File opens a stream that reads or replaces a file in a volume.
	File = Call[FileRequest, Opened]{Scope: ScopeAPI, Verb: "file"}

	// ServiceExec is a node's part of exec.
	ServiceExec = Call[ExecRequest, Empty]{Scope: ScopeNode, Verb: "service.exec"}
	// VolumeFile is a node's part of file.
	VolumeFile = Call[VolumeFileRequest, Empty]{Scope: ScopeNode, Verb: "volume.file"}
)

// StreamTo and StreamFrom return the subjects of a stream's two directions.
func StreamTo(node, user, id string) string   { return "_STREAM.to." + node + "." + user + "." + id }
func StreamFrom(node, user, id string) string { return "_STREAM.from." + node + "." + user + "." + id }

// The headers of a stream's messages.
const (
	HeaderFrame = "Mcp-Frame" // the frame's kind
	// HeaderCount is the cost of the frames sent before this one, or in an ack of those that were read.
	HeaderCount = "Mcp-Count"
)

// The kinds of frame.
const (
	FrameData   = "data"   // a log line, standard input or output, or part of a file
	FrameStderr = "stderr" // a command's standard error
	FrameResize = "resize" // a Terminal
	FrameLive   = "live"   // the stored log lines have all been sent
	FrameEOF    = "eof"    // no more data will be sent
	FrameEnd    = "end"    // a StreamEnd; the sender has left
	FrameMark   = "mark"   // has only its count, so that a loss shows
	FrameAck    = "ack"    // makes room for more, and shows that the sender is there
)

// A StreamRequest is the start of every request for a stream.
type StreamRequest struct {
	ComponentRequest
	// Node picks one replica.
	Node string `json:"node,omitempty"`
	// Stream is a name of the caller's choice, and User is set by the master.
	Stream string `json:"stream"`
	User   string `json:"user,omitempty"`
}

// Opened says where streams are waiting for the caller's first ack.
type Opened struct {
	Nodes []string `json:"nodes"`
	// Warnings are about nodes that should have had one too.
	Warnings []string `json:"warnings,omitempty"`
}

// A StreamEnd is the last frame of a stream.
type StreamEnd struct {
	Error    *Error `json:"error,omitempty"`
	ExitCode int    `json:"exit_code,omitempty"`
}

// An ExecRequest is a command, which no shell sees.
type ExecRequest struct {
	StreamRequest
	Args     []string  `json:"args"`
	Terminal *Terminal `json:"terminal,omitempty"`
	// Term is $TERM, for a command with a terminal.
	Term string `json:"term,omitempty"`
}

// A Terminal is a terminal's size.
type Terminal struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// A FileRequest names a file. When reading, the stream's data is a line with
// the mode in octal, and then the file.
type FileRequest struct {
	StreamRequest
	// Path is absolute as the component sees it, or relative to its first writable volume.
	Path  string `json:"path"`
	Write bool   `json:"write,omitempty"`
	// Folder, when writing, says that the data is a tar of what goes into the folder at Path.
	// When reading, it says that a folder will do: its data is FolderLine, and then a tar with the folder at its top.
	Folder bool `json:"folder,omitempty"`
	// Mode has the permissions to write with. With none, those of the old file stay.
	Mode *uint32 `json:"mode,omitempty"`
}

// FolderLine stands in place of the mode when a folder is read.
const FolderLine = "folder\n"

// A VolumeFileRequest is a FileRequest that the master has resolved.
type VolumeFileRequest struct {
	FileRequest
	Location spec.Location `json:"location"`
	// Image is the component's; a plain process has none.
	Image *Image `json:"image,omitempty"`
}

// Locate resolves a request in a workload.
func (r FileRequest) Locate(w Workload) (VolumeFileRequest, error) {
	l, err := w.Mounted().Locate(r.Component, r.Path)
	if err != nil {
		return VolumeFileRequest{}, Errorf(CodeInvalid, "%v", err)
	}
	req := VolumeFileRequest{FileRequest: r, Location: l}
	if image, ok := w.Images[l.Component]; ok {
		req.Image = &image
	}
	return req, nil
}
