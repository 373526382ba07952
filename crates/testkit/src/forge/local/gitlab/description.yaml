# The part of GitLab's REST API that Drover uses, as OpenAPI. GitLab publishes its description in no package registry, so
# this excerpt was written for the tests, with only the parameters and fields that matter here. Its sources are in
# GitLab's repository:
#
# - `doc/api/openapi/openapi_v2.yaml` at the commit 54ad755d436b, read in a conversion to OpenAPI 3.0
# - `lib/api/{notes,discussions}.rb` and `lib/api/entities/{note,resource_label_event}.rb`, for what that file lacks
#
# GitLab's file marks no field as required or nullable, and often describes a list as its item. This one says what the
# server sends. Take each new parameter or field from those sources, and not from Drover's client.
openapi: 3.0.3
paths:
  /user:
    get:
      responses:
        "200": {content: {application/json: {schema: {$ref: "#/components/schemas/User"}}}}
  /projects/{id}:
    get:
      responses:
        "200": {content: {application/json: {schema: {$ref: "#/components/schemas/Project"}}}}
        "404": {}
  /projects/{id}/members/all:
    get:
      parameters:
        - {in: query, name: query, schema: {type: string}}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Member"}}}}}
        "404": {}
  /projects/{id}/repository/branches/{branch}:
    get:
      responses:
        "200": {content: {application/json: {schema: {$ref: "#/components/schemas/Branch"}}}}
        "404": {}
  /projects/{id}/repository/commits/{sha}/statuses:
    get:
      parameters:
        - {in: query, name: all, schema: {type: boolean}}
        - {in: query, name: order_by, schema: {enum: [id, pipeline_id]}}
        - {$ref: "#/components/parameters/sort"}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/CommitStatus"}}}}}
        "404": {}
  /projects/{id}/pipelines:
    get:
      parameters:
        - {in: query, name: sha, schema: {type: string}}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Pipeline"}}}}}
        "404": {}
  /projects/{id}/pipelines/{pipeline_id}/jobs:
    get:
      parameters:
        - {in: query, name: include_retried, schema: {type: boolean}}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Job"}}}}}
        "404": {}
  /projects/{id}/jobs/{job_id}/trace:
    get:
      responses:
        "200": {}
        "404": {}
  /projects/{id}/merge_requests:
    get:
      parameters:
        - {in: query, name: state, schema: {enum: [opened, closed, locked, merged, all]}}
        - {in: query, name: source_branch, schema: {type: string}}
        - {in: query, name: source_project_id, schema: {type: integer}}
        - {$ref: "#/components/parameters/order_by"}
        - {$ref: "#/components/parameters/sort"}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/MergeRequest"}}}}}
        "404": {}
    post:
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewMergeRequest"}}}}
      responses:
        "201": {content: {application/json: {schema: {$ref: "#/components/schemas/MergeRequest"}}}}
        "400": {}
        "404": {}
        "409": {}
        "422": {}
  /projects/{id}/merge_requests/{merge_request_iid}:
    get:
      responses:
        "200": {content: {application/json: {schema: {$ref: "#/components/schemas/MergeRequest"}}}}
        "404": {}
    put:
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MergeRequestUpdate"}}}}
      responses:
        "200": {content: {application/json: {schema: {$ref: "#/components/schemas/MergeRequest"}}}}
        "400": {}
        "404": {}
        "409": {}
        "422": {}
  /projects/{id}/merge_requests/{merge_request_iid}/merge:
    put:
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Merge"}}}}
      responses:
        "200": {content: {application/json: {schema: {$ref: "#/components/schemas/MergeRequest"}}}}
        "400": {}
        "404": {}
        "405": {}
        "409": {}
        "422": {}
  /projects/{id}/merge_requests/{merge_request_iid}/approvals:
    get:
      responses:
        "200": {content: {application/json: {schema: {$ref: "#/components/schemas/Approvals"}}}}
        "404": {}
  /projects/{id}/merge_requests/{merge_request_iid}/reviewers:
    get:
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Reviewer"}}}}}
        "404": {}
  /projects/{id}/merge_requests/{merge_request_iid}/notes:
    get:
      parameters:
        - {$ref: "#/components/parameters/order_by"}
        - {$ref: "#/components/parameters/sort"}
        - {in: query, name: activity_filter, schema: {enum: [all_notes, only_comments, only_activity]}}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Note"}}}}}
        "404": {}
    post:
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewNote"}}}}
      responses:
        "201": {content: {application/json: {schema: {$ref: "#/components/schemas/Note"}}}}
        "404": {}
  /projects/{id}/merge_requests/{merge_request_iid}/discussions:
    get:
      parameters:
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Discussion"}}}}}
        "404": {}
  /projects/{id}/merge_requests/{merge_request_iid}/discussions/{discussion_id}/notes:
    post:
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewNote"}}}}
      responses:
        "201": {content: {application/json: {schema: {$ref: "#/components/schemas/Note"}}}}
        "400": {}
        "404": {}
  /projects/{id}/issues:
    get:
      parameters:
        - {in: query, name: state, schema: {enum: [opened, closed, all]}}
        - {in: query, name: labels, schema: {type: string}}
        - {in: query, name: updated_after, schema: {type: string, format: date-time}}
        - {in: query, name: scope, schema: {enum: [created_by_me, assigned_to_me, all]}}
        - {$ref: "#/components/parameters/order_by"}
        - {$ref: "#/components/parameters/sort"}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Issue"}}}}}
        "404": {}
  /projects/{id}/issues/{issue_iid}/notes:
    get:
      parameters:
        - {$ref: "#/components/parameters/order_by"}
        - {$ref: "#/components/parameters/sort"}
        - {in: query, name: activity_filter, schema: {enum: [all_notes, only_comments, only_activity]}}
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Note"}}}}}
        "404": {}
    post:
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewNote"}}}}
      responses:
        "201": {content: {application/json: {schema: {$ref: "#/components/schemas/Note"}}}}
        "404": {}
  /projects/{id}/issues/{issue_iid}/resource_label_events:
    get:
      parameters:
        - {$ref: "#/components/parameters/page"}
        - {$ref: "#/components/parameters/per_page"}
      responses:
        "200": {content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/LabelEvent"}}}}}
        "404": {}
components:
  parameters:
    page: {in: query, name: page, schema: {type: integer}}
    per_page: {in: query, name: per_page, schema: {type: integer}}
    order_by: {in: query, name: order_by, schema: {enum: [created_at, updated_at]}}
    sort: {in: query, name: sort, schema: {enum: [asc, desc]}}
  schemas:
    User:
      type: object
      properties:
        id: {type: integer}
        username: {type: string}
        name: {type: string}
        state: {type: string}
    Member:
      type: object
      properties:
        id: {type: integer}
        username: {type: string}
        name: {type: string}
        state: {type: string}
        access_level: {type: integer}
    Project:
      type: object
      properties:
        id: {type: integer}
        path_with_namespace: {type: string}
        default_branch: {type: string}
        builds_access_level: {enum: [disabled, private, enabled]}
        merge_method: {enum: [merge, rebase_merge, ff]}
        squash_option: {enum: [never, always, default_on, default_off]}
    Branch:
      type: object
      properties:
        name: {type: string}
        commit: {type: object, properties: {id: {type: string}}}
    CommitStatus:
      type: object
      required: [description, allow_failure, target_url]
      properties:
        id: {type: integer}
        sha: {type: string}
        name: {type: string}
        status: {type: string}
        description: {type: string, nullable: true}
        target_url: {type: string, nullable: true}
        allow_failure: {type: boolean}
        ref: {type: string}
    Pipeline:
      type: object
      properties:
        id: {type: integer}
        sha: {type: string}
        ref: {type: string}
        status: {type: string}
    Job:
      type: object
      required: [allow_failure]
      properties:
        id: {type: integer}
        ref: {type: string}
        name: {type: string}
        status: {type: string}
        web_url: {type: string}
        allow_failure: {type: boolean}
    NewMergeRequest:
      type: object
      required: [title, source_branch, target_branch]
      properties:
        title: {type: string}
        source_branch: {type: string}
        target_branch: {type: string}
        description: {type: string}
        remove_source_branch: {type: boolean}
        squash: {type: boolean}
    MergeRequestUpdate:
      type: object
      properties:
        title: {type: string}
        description: {type: string}
        state_event: {enum: [close, reopen]}
    Merge:
      type: object
      properties:
        sha: {type: string}
        squash: {type: boolean}
        should_remove_source_branch: {type: boolean}
        merge_commit_message: {type: string}
        squash_commit_message: {type: string}
    MergeRequest:
      type: object
      properties:
        id: {type: integer}
        iid: {type: integer}
        project_id: {type: integer}
        source_project_id: {type: integer}
        target_project_id: {type: integer}
        web_url: {type: string}
        state: {type: string}
        draft: {type: boolean}
        title: {type: string}
        description: {type: string, nullable: true}
        author: {$ref: "#/components/schemas/User"}
        source_branch: {type: string}
        target_branch: {type: string}
        sha: {type: string}
        has_conflicts: {type: boolean}
        merge_status: {type: string}
        detailed_merge_status: {type: string}
    Approvals:
      type: object
      properties:
        approved: {type: boolean}
        approved_by: {type: array, items: {type: object, properties: {user: {$ref: "#/components/schemas/User"}}}}
    Reviewer:
      type: object
      properties:
        user: {$ref: "#/components/schemas/User"}
        state: {type: string}
    NewNote:
      type: object
      required: [body]
      properties:
        body: {type: string, minLength: 1, maxLength: 1000000}
    Note:
      type: object
      required: [type, resolvable]
      properties:
        id: {type: integer}
        type: {type: string, nullable: true}
        body: {type: string}
        author: {$ref: "#/components/schemas/User"}
        system: {type: boolean}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        resolvable: {type: boolean}
        resolved: {type: boolean}
        position: {$ref: "#/components/schemas/Position"}
    Position:
      type: object
      required: [old_line]
      properties:
        position_type: {enum: [text, image, file]}
        old_path: {type: string}
        new_path: {type: string}
        old_line: {type: integer, nullable: true}
        new_line: {type: integer, nullable: true}
    Discussion:
      type: object
      properties:
        id: {type: string}
        individual_note: {type: boolean}
        notes: {type: array, items: {$ref: "#/components/schemas/Note"}}
    Issue:
      type: object
      properties:
        id: {type: integer}
        iid: {type: integer}
        web_url: {type: string}
        state: {type: string}
        title: {type: string}
        description: {type: string, nullable: true}
        author: {$ref: "#/components/schemas/User"}
        labels: {type: array, items: {type: string}}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
    LabelEvent:
      type: object
      properties:
        id: {type: integer}
        action: {enum: [add, remove]}
        user: {$ref: "#/components/schemas/User"}
        label: {type: object, properties: {name: {type: string}}}
        created_at: {type: string, format: date-time}
