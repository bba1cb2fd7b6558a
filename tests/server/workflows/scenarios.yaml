# Each agent here stands in for a specialist. A step without `agent` or `steps` is a person's.
data-analysis:
  steps:
    - {id: sales, agent: sales-analyst}
    - {id: customers, agent: customer-db}
    - {id: segments, agent: marketing-analyst, needs: [sales, customers]}
    - {id: summary, agent: reporter, needs: [segments]}
    - {id: notify, agent: notifier, needs: [summary]}
content-creation:
  steps:
    - {id: product, agent: product-researcher}
    - {id: rivals, agent: competitor-analyst}
    - {id: draft, agent: writer, needs: [product, rivals]}
    - {id: seo, agent: seo-optimizer, needs: [draft]}
    - {id: social, agent: social-media, needs: [seo]}
customer-support:
  steps:
    - {id: customer, agent: customer-db}
    - {id: billing, agent: billing-analyst, needs: [customer]}
    - {id: resolve, agent: resolver, needs: [billing]}
    - {id: reply, agent: email-composer, needs: [resolve]}
    - {id: follow-up, agent: scheduler, needs: [reply]}
marketing-campaign:
  directions: [{name: focus, default: B2B leads}, {name: budget, default: 50k}]
  steps:
    - {id: market, agent: market-researcher, input: "{{ message }} for {{ directions.focus }}"}
    - {id: rivals, agent: competitor-analyst}
    - {id: budget, agent: budget-planner, needs: [market, rivals]}
    - {id: calendar, agent: content-strategist, needs: [budget]}
    - {id: assets, agent: campaign-designer, needs: [calendar]}
    - {id: analytics, agent: performance-tracker, needs: [budget]}
    - {id: review, approval: {}, needs: [assets, analytics]}
    - {id: launch, agent: coordinator, needs: [review]}
product-development:
  directions: [{name: timeline, options: [3 months, 6 months], default: 3 months}]
  steps:
    - {id: needs, agent: user-researcher}
    - {id: api, agent: integration-specialist}
    - {id: design, agent: ux-designer, needs: [needs]}
    - {id: architecture, agent: architect, needs: [api, design]}
    - {id: timeline, agent: project-manager, needs: [architecture]}
    - {id: review, approval: {}, needs: [timeline]}
    - {id: build, agent: coordinator, needs: [review]}
    - {id: test, agent: test-planner, needs: [review]}
process-automation:
  steps:
    - {id: map, agent: process-analyzer}
    - {id: design, agent: automation-designer, needs: [map]}
    - {id: notices, agent: notifier, needs: [design]}
    - {id: tracking, agent: tracker, needs: [design]}
    - {id: review, approval: {}, needs: [notices, tracking]}
    - {id: deploy, agent: coordinator, needs: [review]}
    - {id: monitor, agent: monitor, needs: [deploy]}
rebranding:
  steps:
    - {id: strategy, agent: brand-strategist}
    - {id: legal, agent: legal-reviewer, needs: [strategy]}
    - {id: marketing, agent: marketing-coordinator, needs: [legal]}
    - {id: systems, agent: systems-updater, needs: [legal]}
    - {id: operations, agent: operations-coordinator, needs: [legal]}
    - {id: review, approval: {}, needs: [marketing, systems, operations]}
    - id: phases
      needs: [review]
      steps: [{id: pilot, agent: pilot-team}, {id: everywhere, agent: rollout-team, needs: [pilot]}]
    - {id: quality, agent: quality-assurance, needs: [phases]}
crisis-response:
  steps:
    - {id: scope, agent: incident-analyzer, timeout_seconds: 600, retries: 1}
    - {id: compliance, agent: compliance-coordinator, needs: [scope]}
    - {id: notify, agent: notifier, needs: [compliance]}
    - {id: secure, agent: security-engineer, needs: [scope]}
    - {id: press, agent: communications, needs: [notify]}
    - id: review
      needs: [press, secure]
      approval: {timeout_seconds: 3600, on_timeout: escalate, escalate_to: {roles: [security]}}
    - {id: recover, agent: coordinator, needs: [review]}
    - {id: monitor, agent: monitor, needs: [recover]}
strategic-plan:
  steps:
    - {id: market, agent: market-researcher}
    - {id: rivals, agent: competitor-analyst}
    - {id: projections, agent: financial-planner, needs: [market]}
    - {id: growth, agent: growth-strategist, needs: [market, rivals]}
    - {id: risks, agent: risk-assessor, needs: [projections, growth]}
    - {id: review, approval: {}, needs: [risks]}
    - {id: roadmap, agent: planner, needs: [review]}
    - {id: kpis, agent: performance-tracker, needs: [roadmap]}
feature-decision:
  steps:
    - {id: feedback, agent: feedback-analyzer}
    - {id: cost, agent: cost-estimator}
    - {id: demand, agent: market-researcher}
    - {id: matrix, agent: decision-analyst, needs: [feedback, cost, demand]}
    - {id: choose, approval: {}, needs: [matrix], options: [search, sharing]}
    - {id: plan, agent: planner, needs: [choose], input: "{{ steps.choose.choice }}: {{ steps.matrix.output }}"}
iterative-refinement:
  steps:
    - {id: current, agent: process-analyzer}
    - {id: pains, agent: bottleneck-finder, needs: [current]}
    - {id: ideas, agent: improver, needs: [pains]}
    - {id: review, approval: {}, needs: [ideas], feedback: continue}
    - {id: refine, agent: planner, needs: [review], input: "{{ steps.review.message }}: {{ steps.review.output }}"}
    - {id: implement, agent: coordinator, needs: [refine]}
    - {id: measure, agent: performance-tracker, needs: [implement]}
