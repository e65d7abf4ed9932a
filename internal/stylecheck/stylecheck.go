// Package stylecheck has the rules for this repository's code that no linter knows. Its tests apply them to every file.
package stylecheck

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

// IndependentMark starts a comment that says why some steps all run. It stands on their first line, or the one above.
const IndependentMark = "// independent: "

var (
	// alwaysSafe matches the functions that can be called whatever has failed: they close, check or describe something.
	alwaysSafe = regexp.MustCompile(`^(error|errors\.New|context\.Cause|(.*\.)?([cC]lose\w*|[cC]heck\w*|Err|[eE]rrorf?))$`)
	// errorName matches the names that variables of type error have here.
	errorName = regexp.MustCompile(`^(.*\.)?(err|problems?|\w+Err)$`)
)

// SequencedSteps returns each call that is a later argument of errors.Join, or of cmp.Or on errors, and so runs
// even if an earlier argument is a failure. These are in order:
//
//	errors.Join(err, file.Close(), checkName(name), explain(err))
//	if err != nil { return errors.Join(err, rollBack()) }
//	defer func() { err = errors.Join(err, cleanUp()) }()
//	for _, item := range items { problems = errors.Join(problems, step(item)) }
//	errors.Join(a(), b()) // independent: the reason
func SequencedSteps(files *token.FileSet, file *ast.File) (steps []*ast.CallExpr) {
	marked := map[int]bool{}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			marked[files.Position(comment.Pos()).Line] = strings.HasPrefix(comment.Text, IndependentMark)
		}
	}
	ast.PreorderStack(file, nil, func(n ast.Node, stack []ast.Node) bool {
		call, ok := n.(*ast.CallExpr)
		if !ok || len(call.Args) < 2 || !combinesErrors(call, stack) {
			return true
		}
		if line := files.Position(call.Pos()).Line; marked[line] || marked[line-1] {
			return true
		}
		later := slices.DeleteFunc(slices.Clone(call.Args[1:]), func(arg ast.Expr) bool { return !isStep(arg) })
		if len(later) == 1 && (cleansUp(call, stack) || collectsInLoop(call, stack)) {
			return true
		}
		for _, step := range later {
			steps = append(steps, step.(*ast.CallExpr))
		}
		return true
	})
	return steps
}

func text(e ast.Expr) string { return types.ExprString(e) }

func isError(e ast.Expr) bool { return errorName.MatchString(text(e)) }

// isStep takes a call that is given an error for one that describes it.
func isStep(e ast.Expr) bool {
	call, ok := e.(*ast.CallExpr)
	return ok && !alwaysSafe.MatchString(text(call.Fun)) && !slices.ContainsFunc(call.Args, isError)
}

func combinesErrors(call *ast.CallExpr, stack []ast.Node) bool {
	if name := text(call.Fun); name != "cmp.Or" {
		return name == "errors.Join"
	}
	switch parent := stack[len(stack)-1].(type) {
	case *ast.AssignStmt:
		if i := slices.Index(parent.Rhs, ast.Expr(call)); i >= 0 && isError(parent.Lhs[i]) {
			return true
		}
	case *ast.ReturnStmt:
		if parent.Results[len(parent.Results)-1] == call && returnsError(stack) {
			return true
		}
	}
	return slices.ContainsFunc(call.Args, isError)
}

// returnsError reports whether the innermost function's last result is an error.
func returnsError(stack []ast.Node) bool {
	var results []*ast.Field
	for _, n := range stack {
		if f, ok := n.(*ast.FuncLit); ok && f.Type.Results != nil {
			results = f.Type.Results.List
		} else if f, ok := n.(*ast.FuncDecl); ok && f.Type.Results != nil {
			results = f.Type.Results.List
		}
	}
	return text(results[len(results)-1].Type) == "error"
}

// cleansUp reports whether a call is deferred, or its first argument is known to be a failure.
func cleansUp(call *ast.CallExpr, stack []ast.Node) bool {
	first := call.Args[0]
	if wrapper, ok := first.(*ast.CallExpr); ok {
		if name := text(wrapper.Fun); name == "errors.New" || name == "fmt.Errorf" {
			return true
		} else if i := slices.IndexFunc(wrapper.Args, isError); i >= 0 {
			first = wrapper.Args[i]
		}
	}
	for i, n := range slices.Backward(stack) {
		if _, ok := n.(*ast.BlockStmt); !ok {
			continue
		}
		if branch, ok := stack[i-1].(*ast.IfStmt); ok && branch.Body == n {
			condition := text(branch.Cond)
			return strings.HasPrefix(condition, text(first)+" != nil") && !strings.Contains(condition, "||")
		}
		_, deferred := stack[max(i-3, 0)].(*ast.DeferStmt) // then come the call and the function
		return deferred
	}
	return false
}

// collectsInLoop reports whether a call is the statement `v = errors.Join(v, step())`, in a loop that gives v no other kind of value.
func collectsInLoop(call *ast.CallExpr, stack []ast.Node) bool {
	variable := text(call.Args[0])
	assign, ok := stack[len(stack)-1].(*ast.AssignStmt)
	if _, inCondition := stack[len(stack)-2].(*ast.IfStmt); !ok || inCondition || len(call.Args) != 2 || assigned(assign, variable) < 0 {
		return false
	}
	for _, n := range slices.Backward(stack) {
		switch loop := n.(type) {
		case *ast.ForStmt:
			return onlyCollects(loop.Body, variable)
		case *ast.RangeStmt:
			return onlyCollects(loop.Body, variable)
		}
	}
	return false
}

func assigned(assign *ast.AssignStmt, variable string) int {
	return slices.IndexFunc(assign.Lhs, func(e ast.Expr) bool { return text(e) == variable })
}

func onlyCollects(body *ast.BlockStmt, variable string) bool {
	only := true
	ast.PreorderStack(body, nil, func(n ast.Node, stack []ast.Node) bool {
		if assign, ok := n.(*ast.AssignStmt); ok && assigned(assign, variable) >= 0 {
			_, inCondition := stack[len(stack)-1].(*ast.IfStmt)
			value := assign.Rhs[min(assigned(assign, variable), len(assign.Rhs)-1)]
			only = only && (inCondition && assign.Tok == token.DEFINE || strings.HasPrefix(text(value), "errors.Join("+variable+","))
		}
		return only
	})
	return only
}
