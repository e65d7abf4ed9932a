# Runs an agent on a pull request from anyone, and keeps what it changed as a patch.
# Copy it to .github/workflows/, and agent-policy.toml to .github/. docs/ci.md explains it.
name: agent

# This event takes the workflow from the base branch, so a stranger cannot edit it.
on: pull_request_target

permissions:
  contents: read

env:
  # It needs a shell, git and your agent.
  AGENT_IMAGE: registry.example/agent:1
  AGENT_COMMAND: my-agent "review this change, and fix what you find"
  TIME_LIMIT: 20m
  NERDCTL: sudo --preserve-env nerdctl

jobs:
  agent:
    runs-on: [self-hosted, agentvm]
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - name: Check out the base, for the policy
        uses: actions/checkout@v4
        with:
          path: base
          persist-credentials: false

      - name: Check out the pull request
        uses: actions/checkout@v4
        with:
          path: head
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false

      # The agent gets a copy, because the checkout action runs git in its own when the job ends.
      - name: Run the agent
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          cp -a head "$RUNNER_TEMP/work"
          cd "$RUNNER_TEMP/work"
          # Until the runner sees this token again, it obeys nothing that is printed.
          token=$(head -c 24 /dev/urandom | sha256sum | cut -c1-48)
          echo "::stop-commands::$token"
          trap 'printf "\n::%s::\n" "$token"' EXIT
          exec 2>&1
          flags=$(agentvm compile --format nerdctl --github-event "$GITHUB_EVENT_PATH" \
            --policy "$GITHUB_WORKSPACE/base/.github/agent-policy.toml" --timeout "$TIME_LIMIT")
          eval "set -- $flags"
          $NERDCTL run --rm --log-driver none "$@" --user "$(id -u):$(id -g)" --workdir "$PWD" \
            "$AGENT_IMAGE" sh -c "$AGENT_COMMAND" </dev/null

      # git runs whatever a repository's files tell it to, so it runs in a sandbox too,
      # with no network, and compares with the history that the agent never had. Its errors
      # can quote a file's name, so tr takes out what a workflow command needs.
      - name: Make the patch
        id: patch
        if: ${{ !cancelled() }}
        run: |
          $NERDCTL run --rm --log-driver none --runtime io.containerd.agentvm.v2 --user "$(id -u):$(id -g)" \
            --annotation io.agentvm.profile=untrusted --annotation io.agentvm.trust=untrusted \
            --annotation io.agentvm.resources.timeout=5m --tmpfs /tmp \
            --volume "$PWD/head/.git:/history:ro" --volume "$RUNNER_TEMP/work:/work:ro" --workdir /work \
            "$AGENT_IMAGE" sh -ec '
              cp -R /history /tmp/git
              export GIT_DIR=/tmp/git GIT_WORK_TREE=/work
              git add --all --ignore-errors || echo "the patch lacks those files" >&2
              git diff --cached --binary HEAD' </dev/null 2> >(tr -d ':#' >&2) |
            head -c 50M >"$RUNNER_TEMP/agent.patch"

      - name: Keep the patch
        if: ${{ !cancelled() && steps.patch.outcome == 'success' }}
        uses: actions/upload-artifact@v4
        with:
          name: agent-patch
          path: ${{ runner.temp }}/agent.patch
