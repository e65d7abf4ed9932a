package forge

import "strings"

// view says which fields of a GraphQL object may be selected. The gateway does not have GitHub's
// schema, so a view stands for all the types that a query can reach in the same way.
type view struct {
	// objects maps the fields that take a selection to the view of what they return.
	objects map[string]*view
	// scalars are the other fields. With anyScalar, all are allowed but the credentials.
	scalars   map[string]bool
	anyScalar bool
}

func newView(scalars string) *view {
	return &view{objects: map[string]*view{}, scalars: setOf("__typename " + scalars)}
}

func setOf(names string) map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		set[name] = true
	}
	return set
}

func (v *view) leadsTo(next *view, fields string) *view {
	for name := range strings.FieldsSeq(fields) {
		v.objects[name] = next
	}
	return v
}

// newListView returns one for objects and for the connections that list them.
func newListView(scalars string) *view {
	v := newView("totalCount cursor " + scalars)
	return v.leadsTo(v, "nodes edges node").leadsTo(pageInfo, "pageInfo")
}

func (v *view) hasScalar(name string) bool {
	return v.scalars[name] || v.anyScalar && !strings.Contains(strings.ToLower(name), "token")
}

var (
	pageInfo = newView("hasNextPage hasPreviousPage startCursor endCursor")
	// account is a user, an organization, a team, a bot or an app.
	account = newAccountView()
	// named is an object of which only the name is shown.
	named = newListView("id name")
	// project is a project board, which can belong to an account, or an item's place on one.
	project = newProjectView()
	// foreign is an object that can be, or belong to, another repository. gh needs these fields of a fork's parent.
	foreign = newForeignView("")
	// linked is a foreign object that only a person can have linked to this repository, such as an issue's parent.
	linked = newForeignView("title state")
	// own is a repository of the scope, and what belongs to it.
	own = newOwnView()
	// introspection describes the schema, and has no data.
	introspection = newIntrospectionView()
	rateLimit     = newView("cost limit nodeCount remaining resetAt used")
)

func newAccountView() *view {
	v := newListView("id databaseId login name slug combinedSlug url avatarUrl")
	return v.leadsTo(v, "organization team")
}

func newProjectView() *view {
	v := newListView("id name title number optionId resourcePath closed url")
	return v.leadsTo(v, "project column fieldValueByName")
}

func newForeignView(more string) *view {
	v := newListView(more + ` id databaseId name nameWithOwner description number url sshUrl isPrivate isFork viewerPermission
		hasIssuesEnabled hasWikiEnabled mergeCommitAllowed rebaseMergeAllowed squashMergeAllowed`)
	return v.leadsTo(v, "repository").leadsTo(account, "owner").leadsTo(named, "defaultBranchRef")
}

func newOwnView() *view {
	v := newListView("")
	v.anyScalar = true
	return v.leadsTo(v, `
		issue issues issueOrPullRequest pullRequest pullRequests label labels milestone milestones release releases latestRelease releaseAssets
		ref refs baseRef defaultBranchRef target object commit commits mergeCommit potentialMergeCommit history parents authors committer tree entries tagCommit
		comments reviews latestReviews latestOpinionatedReviews reviewThreads reviewRequests replyTo files reactionGroups reactions autoMergeRequest mergeQueueEntry
		statusCheckRollup status contexts checkRunCountsByState statusContextCountsByState checkSuite checkSuites checkRuns workflowRun workflow
		branchProtectionRule refUpdateRule issueTemplates pullRequestTemplates contactLinks fundingLinks codeOfConduct licenseInfo issueType
		subIssuesSummary issueDependenciesSummary
		primaryLanguage languages repositoryTopics topic commentEdge comment labelable assignable pullRequestReview thread lockedRecord unlockedRecord`).
		leadsTo(account, `
		owner author editor actor user users creator app mergedBy enabledBy headRepositoryOwner requestedReviewer
		assignees assignedActors assignableUsers suggestedActors mentionableUsers participants watchers stargazers`).
		leadsTo(foreign, "repository templateRepository headRepository baseRepository closingIssuesReferences closedByPullRequestsReferences").
		leadsTo(linked, "parent subIssues blockedBy blocking").
		leadsTo(named, "headRef").
		leadsTo(project, "projects projectsV2 projectCards projectItems")
}

func newIntrospectionView() *view {
	v := newView("")
	v.anyScalar = true
	return v.leadsTo(v, "types queryType mutationType subscriptionType directives fields inputFields args type ofType interfaces possibleTypes enumValues")
}

// queries are the root fields whose arguments need no check.
var queries = newView("").leadsTo(introspection, "__schema __type").leadsTo(account, "viewer user organization").leadsTo(rateLimit, "rateLimit")

// mutations act on the nodes that their input names by id, and on nothing else.
var mutations = setOf(`
	createPullRequest updatePullRequest closePullRequest reopenPullRequest mergePullRequest updatePullRequestBranch revertPullRequest
	markPullRequestReadyForReview convertPullRequestToDraft enablePullRequestAutoMerge disablePullRequestAutoMerge
	requestReviews requestReviewsByLogin addPullRequestReview submitPullRequestReview addPullRequestReviewComment addPullRequestReviewThread
	addPullRequestReviewThreadReply updatePullRequestReviewComment resolveReviewThread unresolveReviewThread
	createIssue updateIssue closeIssue reopenIssue addComment updateIssueComment deleteIssueComment addReaction removeReaction lockLockable unlockLockable
	addLabelsToLabelable removeLabelsFromLabelable addAssigneesToAssignable removeAssigneesFromAssignable replaceActorsForAssignable`)

// notRepositoryIDs are the fields of an input that end in Id or Ids, and name an account or nothing.
var notRepositoryIDs = setOf("clientMutationId assigneeIds actorIds userIds teamIds botIds")
