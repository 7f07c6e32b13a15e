package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// start starts the program, what drives it, and the recorder.
func (e *execution) start(ctx context.Context) error {
	var command []string
	for _, word := range e.Command {
		command = append(command, e.expand(word))
	}
	record := slices.Concat([]string{e.tool, "record", "--leaks", "--top=3", "--duration=" + e.timeLimit().String(), "-o", e.recording()}, e.pace.flags)

	if e.AttachAfter == 0 {
		recorder, err := e.startProgram("recorder", slices.Concat(record, []string{"--"}, command))
		if err != nil {
			return err
		}
		e.measured = recorder.followers
		return e.startClient()
	}

	program, err := e.startProgram("program", command)
	if err != nil {
		return err
	}
	e.measured = func() []int { return append(program.followers(), program.pid) }
	if err := e.startClient(); err != nil {
		return err
	}
	if err := e.sleep(ctx, e.AttachAfter); err != nil {
		return err
	}
	_, err = e.spawn("recorder", e.command(append(record, "--pid", strconv.Itoa(program.pid))...))
	return err
}

// startProgram starts the program, or the recorder that passes its streams and environment on to it.
func (e *execution) startProgram(name string, words []string) (*process, error) {
	cmd := e.command(words...)
	for key, value := range e.Env {
		cmd.Env = append(cmd.Env, key+"="+e.expand(value))
	}
	if e.Input != "" {
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer reader.Close()
		defer writer.Close()
		input := e.command("sh", "-ec", e.Input)
		input.Stdout, cmd.Stdin = writer, reader
		if _, err := e.spawn("input", input); err != nil {
			return nil, err
		}
	}
	if !e.countsItself() {
		cmd.Stdout = io.Discard
	} else {
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer writer.Close()
		cmd.Stdout = writer
		e.files = append(e.files, reader)
		go e.truth.follow(reader, time.Now)
	}
	return e.spawn(name, cmd)
}

func (e *execution) startClient() error {
	if e.Client == "" {
		return nil
	}
	_, err := e.spawn("client", e.command("sh", "-ec", e.Client))
	return err
}

func (e *execution) command(words ...string) *exec.Cmd {
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = e.dir, e.environment()
	return cmd
}

// spawn starts a process that close will end. Output that has no other use goes to NAME.log.
func (e *execution) spawn(name string, cmd *exec.Cmd) (*process, error) {
	log, err := os.Create(filepath.Join(e.dir, name+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	p, err := startProcess(name, cmd, e.endings)
	if err == nil {
		e.processes = append(e.processes, p)
	}
	return p, err
}

// environment hides sudo from the recorder, so that a program has one user however it is started.
func (e *execution) environment() []string {
	environment := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SUDO_") })
	for key, value := range e.variables {
		environment = append(environment, key+"="+value)
	}
	return environment
}

// expand replaces the scoreboard's variables in a word, and leaves any other as it is.
func (e *execution) expand(word string) string {
	for key, value := range e.variables {
		word = strings.ReplaceAll(word, "$"+key, value)
	}
	return word
}

func saysRecording(log []byte) bool { return bytes.Contains(log, []byte("Recording to ")) }

func lastLine(path string) string {
	text, _ := os.ReadFile(path)
	text = bytes.TrimSpace(text)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
