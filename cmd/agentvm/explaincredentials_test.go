package main

import "testing"

func TestExplainReadsAFileForCredentials(t *testing.T) {
	m := newMachine(t, map[string]string{"p/.env": "PORT=3000\nAPI_KEY=hunter2\n", "p/.netrc": "machine a.test password hunter2\n", "p/plain.env": "PORT=1\n"})
	m.run("explain --write . .env").ok(".env: masked", "API_KEY", "`agentvm run` sets", "!hunter2", "!PORT")
	m.run("explain --write . .netrc").ok("denied", "--reveal")
	m.run("explain .env").ok("not mounted", "`agentvm run` mounts the project, and has it masked")
	for _, shown := range []string{"plain.env", "--reveal API_KEY .env", "--reveal ./.netrc .netrc", "--hide-credentials=false .env"} {
		m.run("explain --write . "+shown).ok("writable", "!masked")
	}
	m.run("explain --reveal ../x").fails("a variable's name")
}

func TestAProjectCannotRevealCredentialsUnasked(t *testing.T) {
	for text, want := range map[string]string{
		"filesystem.hide_credentials = false": "+ read every credential in its volumes",
		"filesystem.reveal = 'API_KEY'":       "+ read the credential API_KEY",
	} {
		m := newMachine(t, map[string]string{projectFile: text, "p/.env": "API_KEY=hunter2\n"})
		m.run("compile").fails(want)
		m.run("explain --trust untrusted --read . .env").ok("masked", "grants are ignored")
	}
}
