"""Has the vendors' own libraries do what the module does, so that the tests can compare the two.

The tests point every endpoint at a mock, and run this with a library that keeps it on loopback.
"""

import datetime
import json
import os
import sys
from unittest import mock


def frozen_at(moment):
    return mock.patch("botocore.auth.get_current_datetime", return_value=moment)


def msk_tokens():
    """Prints the token for each line of keys, a region and a time."""
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    from botocore.credentials import CredentialProvider, Credentials

    for line in sys.stdin.read().splitlines():
        case = json.loads(line)
        provider = CredentialProvider()
        provider.load = lambda: Credentials(case["id"], case["secret"], case["session"] or None)
        with frozen_at(datetime.datetime.fromtimestamp(case["seconds"], datetime.timezone.utc)):
            token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
                case["region"], provider
            )
        print(token)


def sts_authorization():
    """Prints the header that signs the request on the input."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.session import Session

    call = json.load(sys.stdin)
    request = AWSRequest("POST", call["url"], data=call["body"])
    with frozen_at(datetime.datetime.strptime(call["date"], "%Y%m%dT%H%M%SZ")):
        SigV4Auth(Session().get_credentials(), "sts", os.environ["AWS_REGION"]).add_auth(request)
    print(request.headers["Authorization"])


def aws():
    from botocore.session import Session

    print(Session().get_credentials().get_frozen_credentials().token)


def azure_managed(scope):
    from azure.identity import ManagedIdentityCredential

    credential = ManagedIdentityCredential(client_id=os.environ.get("AZURE_CLIENT_ID"))
    print(credential.get_token(scope).token)


def azure_workload(scope):
    from azure.identity import WorkloadIdentityCredential

    print(WorkloadIdentityCredential().get_token(scope).token)


def google():
    from google.auth.compute_engine import Credentials
    from google.auth.transport.requests import Request

    credentials = Credentials()
    credentials.refresh(Request())
    print(credentials.token)


globals()[sys.argv[1]](*sys.argv[2:])
