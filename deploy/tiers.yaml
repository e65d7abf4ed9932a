# A RuntimeClass for each trust tier, and the rule that binds a namespace to one:
#
#   kubectl label namespace NAME agentvm.io/tier=untrusted
#
# The rule comes first, so that no class exists without it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: agentvm-tiers
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A pod's class and names cannot change later.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  variables:
    - name: tier
      expression: namespaceObject.metadata.?labels['agentvm.io/tier'].orValue('unbound')
    - name: class
      expression: object.spec.?runtimeClassName.orValue('')
    - name: allowed
      expression: >-
        {
          'owner': ['agentvm-owner', 'agentvm-collaborator', 'agentvm-untrusted'],
          'collaborator': ['agentvm-collaborator', 'agentvm-untrusted'],
          'untrusted': ['agentvm-untrusted']
        }[?variables.tier].orValue([])
  validations:
    - expression: variables.tier == 'unbound' || variables.class in variables.allowed
      messageExpression: >-
        'this namespace is bound to the agentvm tier ' + variables.tier +
        ', so runtimeClassName must be one of [' + variables.allowed.join(', ') + ']'
    - expression: variables.tier != 'unbound' || !(variables.class in ['agentvm-owner', 'agentvm-collaborator'])
      messageExpression: "variables.class + ' needs a namespace with the label agentvm.io/tier'"
    - expression: >-
        variables.class != 'agentvm-untrusted' ||
        !has(object.spec.hostAliases) && !has(object.spec.dnsConfig)
      message: an untrusted pod cannot have hostAliases or dnsConfig, which could lead an allowed name anywhere
    - expression: >-
        !(variables.class in ['agentvm-collaborator', 'agentvm-untrusted']) ||
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(
          c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
      message: a hostPort is part of the host's network, which only the owner tier has
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: agentvm-tiers
spec:
  policyName: agentvm-tiers
  validationActions: [Deny]
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: agentvm-owner
handler: agentvm-owner
overhead: {podFixed: {memory: 256Mi, cpu: 250m}}
scheduling: {nodeSelector: {agentvm.io/ready: "true"}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: agentvm-collaborator
handler: agentvm-collaborator
overhead: {podFixed: {memory: 256Mi, cpu: 250m}}
scheduling: {nodeSelector: {agentvm.io/ready: "true"}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: agentvm-untrusted
handler: agentvm-untrusted
overhead: {podFixed: {memory: 256Mi, cpu: 250m}}
scheduling: {nodeSelector: {agentvm.io/ready: "true"}}
